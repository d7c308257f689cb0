"""Tiny jobs that store what the release 6185cfd could, and d639732 could not.

What they stored is in `6185cfd.tar.xz`, so they must stay as they are, like those of `jobs`.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import uq_jax as uq
from tests.release.jobs import RECIPE, Small, clusters, command, own_data
from uq_jax.studies import compare
from uq_jax.training import Recipe

LION = Recipe(epochs=2, batch_size=20, learning_rate=0.02, optimizer=optax.lion)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.5)(nn.Dense(8)(x)))
        return nn.Dense(3)(nn.Dropout(0.1, deterministic=not train)(x))


def focal_loss(logits, batch):
    nll = optax.softmax_cross_entropy(logits, batch.labels)
    return jnp.mean((1 - jnp.exp(-nll)) ** 2 * nll)


def mixup(key, batch):
    share = jax.random.uniform(key, minval=0.7)
    pair = batch.inputs, jax.nn.one_hot(batch.labels, 3)
    return [share * x + (1 - share) * x[::-1] for x in pair]


def repeated_chains_and_joint_methods():
    methods = "snapshots", "csgld", "batch_ensemble", "mimo", "sngp"
    config = compare.Config(train=RECIPE, methods=methods, num_members=2, repeats=2, tta=False)
    config.method.snapshots.cycle_epochs = 1
    config.method.csgld.cycle_epochs = 2
    config.method.sngp.num_features = 16
    compare.run(config, "repeated", make_model=Small, data=own_data())


def own_loss_and_optimiser():
    config = compare.Config(train=LION, methods=("mc_dropout",), num_members=2, repeats=2)
    own = {"make_model": Linen(), "loss": focal_loss, "augment_batch": mixup}
    compare.run(config, "own_training", data=own_data(), **own)


def train_two_members(workdir="interrupted"):
    own = {"recipe": LION, "loss": focal_loss, "augment_batch": mixup}
    ensemble = uq.train_ensemble(Linen(), own_data(), num_members=2, workdir=workdir, **own)
    return ensemble.predict(clusters(9, 3)[0])


def evaluate_subgroups():
    command(
        "evaluate --workdir=subgroups --logits=inputs/deep.npy --logits=inputs/seeds.npy "
        "--seeds=seeds --labels=inputs/labels.npy --reference=deep --by=inputs/site.npy "
        "--groups=inputs/patient.npy"
    )


def calibrate_with_decisions():
    command(
        "calibrate --workdir=decisions --logits=inputs/binary.npy "
        "--labels=inputs/binary_labels.npy --calibrator=platt --sets=aps --max_error=0.3 "
        "--apply=inputs/new_binary.npy --num_folds=2"
    )


def calibrate_each_label():
    command(
        "calibrate --workdir=per_label --logits=inputs/findings.npy --axes=nl "
        "--labels=inputs/finding_labels.npy --calibrator=platt --num_folds=2"
    )


# By work directory.
STUDIES = {
    "repeated": repeated_chains_and_joint_methods,
    "own_training": own_loss_and_optimiser,
    "subgroups": evaluate_subgroups,
    "decisions": calibrate_with_decisions,
    "per_label": calibrate_each_label,
}
