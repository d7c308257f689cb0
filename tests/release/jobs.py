"""Tiny jobs of every study, written against the first release, through flags and through Python.

Each takes its paths from the current directory. What they stored is in `d639732.tar.xz`, so they
must stay as they are: a job that no longer runs means that a user's program no longer does.
"""

import dataclasses

import jax
import numpy as np
import optax
from flax import nnx

import uq_jax as uq
from uq_jax import cli
from uq_jax.methods import Catalogue, FromTrained, Members
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.fge import FGE
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.swag import SWAG
from uq_jax.methods.variational import Variational
from uq_jax.studies import compare, distill
from uq_jax.training import Recipe

RECIPE = Recipe(epochs=2, batch_size=20)
STEPS_PER_MEMBER = 10
FASHION = (
    "--config.data.train_split=train[:100] --config.data.validation_split=train[100:140] "
    "--config.data.test_split=test[:60] --config.train.epochs=2 --config.train.batch_size=20 "
    "--config.train.learning_rate=0.02"
)


class Small(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(4, 8, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.fc = nnx.Linear(8, 3, rngs=rngs)

    def __call__(self, x):
        return self.fc(self.dropout(nnx.tanh(self.norm(self.hidden(x)))))


@dataclasses.dataclass
class NoisyWeights(FromTrained):
    name = "noisy_weights"
    scale: float = 0.2

    def fit(self, trainer, num_members, repeat):
        run = self.start(trainer, repeat)
        weights, cost = run.weights(), run.cost()

        def draw(index, key):
            noise = optax.tree.random_like(key, weights.params, jax.random.normal)
            return weights._replace(params=optax.tree.add_scale(weights.params, self.scale, noise))

        return Members(draw, cost=lambda count: cost)


def jitter(key, batch):
    return batch + 0.3 * jax.random.normal(key, batch.shape)


def clusters(size, seed):
    rng = np.random.RandomState(seed)
    labels = rng.randint(3, size=size)
    return (2 * np.eye(3, 4)[labels] + rng.normal(size=(size, 4))).astype(np.float32), labels


def own_data():
    train, test, validation = clusters(100, 0), clusters(61, 1), clusters(27, 2)
    return uq.data.from_arrays(train, test, validation=validation, augment=jitter)


def command(line):
    assert cli.main(line.split()) == 0


def compare_by_flags():
    command(
        f"compare --workdir=compare {FASHION} --config.model.width=0.06 --config.num_members=2 "
        "--config.repeats=2 --config.methods=deep_ensemble,mc_dropout,snapshots "
        "--config.method.snapshots.cycle_epochs=1 --config.report.num_bins=5"
    )


def compare_own_network():
    settings = Catalogue(
        snapshots=Snapshots(cycle_epochs=1),
        csgld=CyclicalSGLD(cycle_epochs=2),
        fge=FGE(2),
        swag=SWAG(epochs=2, learning_rates=(0.02, 0.1)),
        vi=Variational(epochs=1),
    )
    methods = "csgld", "fge", "swag", "vi", "laplace", "stochastic_bn", NoisyWeights()
    config = compare.Config(
        train=RECIPE, methods=methods, method=settings, num_members=2, repeats=1, tta=False
    )
    compare.run(config, "compare_own", make_model=Small, data=own_data())


def train_two_members(workdir="interrupted"):
    ensemble = uq.train_ensemble(Small, own_data(), "deep_ensemble", 2, 7, workdir, recipe=RECIPE)
    return ensemble.predict(clusters(9, 3)[0], tta=2)


def evaluate():
    command(
        "evaluate --workdir=evaluate --logits=inputs/deep.npy --logits=inputs/chain.npy "
        "--probs=one=inputs/probs.npy --labels=inputs/labels.npy --reference=deep --chain=chain"
    )


def calibrate():
    command(
        "calibrate --workdir=calibrate --probs=inputs/probs.npy --labels=inputs/labels.npy "
        "--calibrator=vector --apply=inputs/new.npy --apply_as=logits --num_folds=2"
    )


def distill_own_networks():
    config = distill.Config(
        teacher=distill.TeacherConfig(train=RECIPE, num_members=2),
        train=RECIPE,
        arms=("response", "ensemble", "oracle"),
        ways=distill.Ways(gammas=(0.1, 1)),
        num_seeds=2,
        quality=distill.QualityConfig(40, 0),
    )
    student = lambda rngs: nnx.Linear(4, 3, rngs=rngs)  # noqa: E731
    distill.run(config, "distill", make_teacher=Small, make_student=student, data=own_data())


def shift():
    command(
        f"shift --workdir=shift {FASHION} --config.networks=small_cnn@0.06 --config.num_seeds=2 "
        "--config.ensembles.workdir=compare --config.ensembles.methods=mc_dropout "
        "--config.corruptions=contrast --config.severities=3 --config.ood=folder:inputs/noise "
        "--config.num_bins=5"
    )


def segment():
    command(
        "segment --workdir=segment --data=inputs/scenes --config.model.name=unet1 "
        "--config.crop=16 --config.train.epochs=8 --config.num_members=2 --config.sweep.models= "
        "--config.sweep.train_crops= --config.sweep.test_crops= --config.sweep.scales= "
        "--config.calibrators=temperature,meta_cal,selective"
    )


def report():
    command("report compare evaluate --workdir=report")


# By work directory, each after those that it reads.
STUDIES = {
    "compare": compare_by_flags,
    "compare_own": compare_own_network,
    "evaluate": evaluate,
    "calibrate": calibrate,
    "distill": distill_own_networks,
    "shift": shift,
    "segment": segment,
    "report": report,
}
