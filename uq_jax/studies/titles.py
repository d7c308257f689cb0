"""What pages and tables call the models and the calibrators."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from uq_jax.errors import InputError
from uq_jax.store.member_logits import TTA
from uq_jax.store.workdir import StoredConfig

_METHODS = {
    "deep_ensemble": "Deep ensemble",
    "single": "Single network",
    "mc_dropout": "MC dropout",
    "snapshots": "Snapshots",
    "csgld": "cSGLD",
    "fge": "FGE",
    "swag": "SWAG",
    "vi": "Variational inference",
    "laplace": "K-FAC Laplace",
    "stochastic_bn": "Stochastic batch norm",
    "batch_ensemble": "BatchEnsemble",
    "mimo": "MIMO",
    "sngp": "SNGP",
    "heads": "Heads",
    "lora": "LoRA",
    "soup": "Greedy soup",
    "tta_policy": "Deep ensemble + learned TTA",
}
_CALIBRATORS = {
    "dirichlet": "Dirichlet",
    "platt": "Platt",
    "meta_cal": "Meta-Cal",
    "selective_ece": "selective by ECE",
    "selective_flat": "flat selective",
    "vector_shrunk": "shrunk vector",
    "dirichlet_shrunk": "shrunk Dirichlet",
    "local_temperature_shrunk": "shrunk local temperature",
    "ensemble_temperature": "ensemble temperature",
    "local_temperature": "local temperature",
}


def calibrator_title(kind: str) -> str:
    return _CALIBRATORS.get(kind, kind)


def method_titles(names: Iterable[str]) -> dict[str, str]:
    """For models that are known to come from the built-in methods of those names."""
    methods = {name: name.removesuffix(TTA) for name in names}
    known = {method: _METHODS[method] for method in methods.values() if method in _METHODS}
    return with_augmented(known, methods)


def trained_titles(config: StoredConfig, names: Iterable[str]) -> dict[str, str]:
    """For the models of a run of `compare`. A user's method may have a built-in one's name."""
    names = list(names)
    ours = method_titles(x for x in names if not config.get(f"own_method.{x.removesuffix(TTA)}"))
    given = {x.removeprefix("title."): config[x] for x in config if x.startswith("title.")}
    return ours | with_augmented(given, names)


def with_augmented(titles: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """The titles of `names`. A model with test-time augmentation is called after its method."""
    augmented = {name + TTA: f"{title} + TTA" for name, title in titles.items()}
    every = augmented | dict(titles)
    return {name: every[name] for name in names if name in every}


def given_titles(
    titles: Mapping[str, str] | Sequence[str], models: Collection[str]
) -> dict[str, str]:
    """A user's titles, by name or as `NAME=TITLE`, checked against the models."""
    if isinstance(titles, Mapping):
        given = dict(titles)
    else:
        specs = [titles] if isinstance(titles, str) else titles
        given = {name: title for name, _, title in (spec.partition("=") for spec in specs)}
    for name, title in given.items():
        if name not in models:
            raise InputError(f"titles names {name}, which is not among {', '.join(models)}.")
        if not isinstance(title, str) or not title.strip():
            raise InputError(f"titles has no text for {name}. Give it as {name}=TITLE.")
    found = with_augmented(given, models)
    shown = [found.get(name, name) for name in models]
    for title in shown:
        if shown.count(title) > 1:
            raise InputError(f"Two models would be called {title}. Give each its own title.")
    return found
