"""From a command's flags to the sources that `read` takes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from uq_jax.errors import InputError, error_context
from uq_jax.predictions.locations import Location, locate
from uq_jax.predictions.read import Inputs
from uq_jax.predictions.source import Holds, Source, StoredModel
from uq_jax.predictions.stored import as_predictions
from uq_jax.sampling import MemberFlags, Sampling
from uq_jax.store import member_logits
from uq_jax.store.workdir import read_record

Specs = Sequence[str] | str | None


def sources_from_flags(
    logits: Specs = (),
    probs: Specs = (),
    answers: Specs = (),
    *,
    axes: Specs = (),
    members: MemberFlags | None = None,
    prefix: str = "--",
    split: str = "test",
) -> dict[str, Source]:
    """The models that `--logits`, `--probs` and `--answers` name.

    Args:
        logits: `[NAME=]PATH[:KEY]` of each model, or a work directory of `compare`.
        probs: Likewise, for probabilities.
        answers: Likewise, for answers with their confidence.
        axes: `[NAME=]AXES`, for every model or for one.
        members: What their members are.
        prefix: "--val_" for the flags of a validation set, whose names may differ.
        split: What to take from a work directory.
    """
    members, sources = members or MemberFlags(), {}
    kinds: dict[Holds, Specs] = {"logits": logits, "probs": probs, "answers": answers}
    axes_of = {name: own for name, _, own in (spec.rpartition("=") for spec in _as_list(axes))}
    for holds, specs in kinds.items():
        for spec in _as_list(specs):
            for source in _sources_of(spec, holds, prefix + holds, split):
                name = source.name
                if name in sources and name not in members.runs:
                    raise InputError(
                        f"Two models are named {name}. Name one, as NAME=PATH, or if they are "
                        f"independent runs of one method, give --runs={name}."
                    )
                if name in sources:
                    source = _with_run(sources[name], source)
                sources[name] = dataclasses.replace(source, axes=axes_of.get(name, axes_of.get("")))
    if prefix != "--":
        return sources
    if not sources:
        raise InputError("There are no predictions. Give --logits=PATH or --probs=PATH.")
    members.check(sources)
    if unknown := sorted(set(axes_of) - {"", *sources}):
        raise InputError(f"--axes names {unknown[0]}, which is not among the models.")
    return {name: _described(source, members) for name, source in sources.items()}


def paired_with(
    test: Inputs, given: dict[str, Source], prefix: str = "--val_", split: str = "validation"
) -> dict[str, Source]:
    """The test's models on another set, under the test's names.

    They pair by name if the names are the same, and otherwise in the order of the flags. A work
    directory brings its own validation split.
    """
    stored = {
        name: dataclasses.replace(source, data=StoredModel(data.workdir, split, data.name))
        for name, source in test.sources.items()
        if isinstance(data := source.data, StoredModel) and split == "validation"
    }
    names = [name for name in test.sources if name not in stored]
    others = [name for name in given if name not in stored]
    partners = dict(zip(names, names if sorted(names) == sorted(others) else others, strict=False))
    if len(names) != len(others) or any(a != b and b in names for a, b in partners.items()):
        raise InputError(
            f"Cannot pair the models {names} with the {split} files {others}. "
            f"Give each model one {prefix}logits or {prefix}probs, named like it as NAME=PATH."
        )
    found = stored | given
    return {
        name: dataclasses.replace(
            found[partners.get(name, name)],
            axes=found[partners.get(name, name)].axes or source.axes,
            runs=source.runs,
            trusted=source.trusted,
        )
        for name, source in test.sources.items()
    }


def _as_list(specs: Specs) -> list[str]:
    return [specs] if isinstance(specs, str) else list(specs or ())


def _with_run(earlier: Source, later: Source) -> Source:
    if earlier.holds != later.holds or not isinstance(later.data, str):
        raise InputError(f"Give all the runs of {later.name} as files, under the same flag.")
    return dataclasses.replace(earlier, data=[*_as_list(earlier.data), later.data], runs=True)


def _described(source: Source, members: MemberFlags) -> Source:
    name, said = source.name, members.sampling(source.name)
    if name in members.runs and not source.runs:
        raise InputError(f"--runs={name} needs --logits={name}=PATH for each of several runs.")
    own = source.sampling or Sampling()
    sampling = Sampling(
        own.kind if said.kind == "unknown" else said.kind, said.starts_from or own.starts_from
    )
    return dataclasses.replace(source, sampling=sampling, runs=source.runs or name in members.seeds)


def _sources_of(spec: str, holds: Holds, flag: str, split: str) -> Iterator[Source]:
    """One for a file or folder, or one for each model of a work directory."""
    with error_context(f"{flag}={spec}"):
        location = locate(spec)
        workdir, names = _find_stored(location, split) if holds == "logits" else (Path(), {})
        if not names:
            yield Source(spec, holds, flag=flag, name=location.name)
        for stored, name in names.items():
            sampling = as_predictions(member_logits.load_model(workdir, split, stored)).sampling
            if start := sampling.starts_from:
                sampling = Sampling(sampling.kind, names.get(start, f"{workdir.name}/{start}"))
            # We made these ourselves, so a network at chance is no misreading.
            data = StoredModel(workdir, split, stored)
            yield Source(data, sampling=sampling, trusted=True, flag=flag, name=name)


def _find_stored(location: Location, split: str) -> tuple[Path, dict[str, str]]:
    """The work directory, and what to call each model that the location means in it."""
    path = location.path.resolve()
    folder = path if path.is_dir() else path.parent
    in_split = folder.name in ("test", split) and folder.parent.name == "predictions"
    workdir = folder.parents[1] if in_split else path
    if not ((workdir / "config.json").is_file() and (workdir / "predictions").is_dir()):
        return workdir, {}
    read_record(workdir)
    names = member_logits.stored_names(workdir, split)
    if path.is_file():
        return workdir, {path.stem: location.name} if path.stem in names else {}
    if not names:
        raise InputError(f"it has no {split} predictions. Run compare there to the end first.")
    prefix = "" if location.name == path.name else f"{location.name}/"
    names.sort(key=lambda name: not name.startswith(member_logits.REFERENCE))
    return workdir, {name: prefix + name for name in names}
