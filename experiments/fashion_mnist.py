"""How many independent networks is each of the twelve methods worth, once networks have converged?

python -m experiments.fashion_mnist --workdir=runs/fashion_mnist

It is the demo with every method, and needs no network.
`fashion_mnist_tuning.py` chose the settings on validation data.

Run in full: yes. `experiments/ensembles.md` has the result, and `results/fashion_mnist` every
score. Laplace and SNGP were recorded with their scales tuned by raw likelihood, and not by CLL.
"""

import dataclasses

from experiments.launcher import launch
from uq_jax.methods import MIMO, SNGP, SWAG, BatchEnsemble, CyclicalSGLD, Variational
from uq_jax.studies import compare

METHODS = ("deep_ensemble", "snapshots", "csgld", "fge", "swag", "vi", "laplace", "mc_dropout")
METHODS += ("stochastic_bn", "batch_ensemble", "mimo", "sngp")


def config() -> compare.Config:
    demo = compare.Config()
    method = dataclasses.replace(
        demo.method,
        csgld=CyclicalSGLD(cycle_epochs=20, learning_rate=1.5),
        swag=SWAG(epochs=30, learning_rates=(0.03,)),
        vi=Variational(epochs=20, kl_weight=1e-4),
        batch_ensemble=BatchEnsemble(deviation=1.0, num_members=4),
        mimo=MIMO(input_repetition=0.6, batch_repetitions=2, num_members=2),
        sngp=SNGP(norm_bound=2.0),
    )
    return dataclasses.replace(demo, methods=METHODS, method=method)


if __name__ == "__main__":
    launch(config())
