"""What are selection, learned test-time augmentation and soups worth beside a deep ensemble?

python -m experiments.selection runs/demo

It takes the networks that `make demo` left there, or trains them. Every choice is made on the
validation set. `selection.csv` gets the scores on the test set.

Run in full: yes. `experiments/ensembles.md` has the result.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import uq_jax as uq
from uq_jax.data import load
from uq_jax.methods.fitting import fit_repeats
from uq_jax.studies import compare
from uq_jax.training import Trainer

DEEP = "deep_ensemble"


def main(workdir: Path) -> pd.DataFrame:
    config = compare.Config()
    data = load(config.data)
    make_model = functools.partial(
        uq.models.build, config.model, data.input_shape, data.num_classes
    )
    trainer = Trainer(make_model, data, config.train, seed=config.seed, workdir=workdir)
    validation, test = (next(x.batches([np.arange(len(x))])) for x in (data.validation, data.test))

    def runs_of(name: str, repeats: int = config.repeats) -> list[uq.methods.Ensemble]:
        return fit_repeats(trainer, config.method.find(name), config.num_members, repeats)

    pooled = [runs_of(name, 1)[0] for name in (DEEP, "snapshots", "fge", "mc_dropout")]
    held_out, logits = (np.concatenate([x.predict(y) for x in pooled]) for y in (validation, test))
    deep, count = pooled[0], config.num_members
    models = {DEEP: uq.Predictions(logits[:count], independent=True)}
    # For each model, the size of the deep ensemble that it is set against, and what was chosen.
    about: dict[str, tuple[int, object]] = {DEEP: (count, "")}

    for pool in (count, len(logits)):
        chosen = uq.select_members(held_out[:pool], data.validation.labels, count)
        for size in (1, 3, count):
            name = f"{size} selected of {pool}"
            models[name] = uq.Predictions(uq.ensemble_logits(logits[chosen[:size]]))
            about[name] = size, chosen[:size].tolist()

    learned = deep.with_learned_tta()
    assert learned.policy is not None
    for name, members, views in (
        ("random TTA", deep.predict(test, tta=1), ""),
        ("learned TTA", learned.predict(test), learned.policy.weights),
    ):
        models[name] = uq.Predictions(members, independent=True, starts_from=DEEP)
        about[name] = count, views

    for method, start in (("fge", DEEP), ("snapshots", None)):
        soups = np.stack([each.soup().predict(test) for each in runs_of(method)])
        models[f"soup of {method}"] = uq.Predictions(soups, "rmnc", starts_from=start)
        about[f"soup of {method}"] = 1, ""

    results, rows = uq.evaluate(models, data.test.labels, reference=DEEP), []
    for name, (size, chosen) in about.items():
        scores = {
            "cll": results.get(name, "cll"),
            "gain": results.difference(name, DEEP, "cll", against={"size": size}),
            "dee": results.dee(name),
        }
        rows.append({"model": name, "against_networks": size, "chosen": str(chosen)})
        for metric, estimate in scores.items():
            columns = metric, f"{metric}_lower", f"{metric}_upper"
            rows[-1] |= dict(zip(columns, map(float, estimate), strict=True))
    return pd.DataFrame(rows).round(5)


if __name__ == "__main__":
    table = main(path := Path(sys.argv[1]))
    table.to_csv(path / "selection.csv", index=False)
    print(table.to_string(index=False))
