"""A member's training step beside PyTorch's on the CPU, and M members beside one.

python -m benchmarks.training_step [small_cnn] [resnet20] [members]

Ours is the loop's own step, so it includes augmentation and preprocessing. PyTorch's gets its
batch ready-made, and is timed in both of its memory formats.
"""

import copy
import functools
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

from benchmarks import torch_networks
from benchmarks.timing import median_seconds
from uq_jax import data, models
from uq_jax.training import Plan, Recipe, Trainer, Weights
from uq_jax.training.step import GroupStep, initial_state

RECIPE = Recipe(epochs=1, batch_size=128)
MEMBERS = 4
# The twin, the shape of an image, and the number of steps in one timing.
NETWORKS = {
    "small_cnn": (torch_networks.SmallCNN, (28, 28, 1), 20),
    "resnet20": (torch_networks.ResNet20, (32, 32, 3), 1),
    "airbench_small": (torch_networks.AirbenchSmall, (32, 32, 3), 4),
}


def make_trainer(name: str, dataset: data.Dataset) -> Trainer:
    config = models.ModelConfig(name)
    make_model = functools.partial(models.build, config, dataset.input_shape, dataset.num_classes)
    return Trainer(make_model, dataset, RECIPE, progress=False)


def our_steps(
    trainer: Trainer, plan: Plan, weights: Weights, batch: tuple[np.ndarray, np.ndarray], steps: int
) -> tuple[Callable[[], object], float]:
    """A call that takes `steps` steps of the loop, and the seconds that compiling one took."""
    state, start = initial_state(plan, weights), time.perf_counter()
    advance = GroupStep(trainer.network, trainer.data, plan, state, members=1).advance
    compile_seconds = time.perf_counter() - start
    state, (images, labels) = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (state, batch))
    key_data = np.zeros((1, 2), np.uint32)

    def run() -> object:
        nonlocal state
        for step in range(steps):
            state, _ = advance(state, key_data, images, labels, np.int32(step))
        return state

    return run, compile_seconds


def torch_steps(
    twin: torch.nn.Module, inputs: torch.Tensor, labels: torch.Tensor, steps: int
) -> Callable[[], None]:
    optimizer = torch.optim.SGD(
        twin.parameters(), RECIPE.learning_rate, RECIPE.momentum, weight_decay=RECIPE.weight_decay
    )

    def run() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(twin(inputs), labels).backward()
            optimizer.step()

    return run


def step_beside_pytorch(name: str) -> None:
    make_twin, shape, steps = NETWORKS[name]
    images = np.random.default_rng(0).integers(256, size=(128, *shape), dtype=np.uint8)
    labels = np.arange(128, dtype=np.int32) % 10
    batch = images, labels
    dataset = data.from_arrays(batch, validation=batch, augment=data.PadCropFlip())
    trainer, key = make_trainer(name, dataset), jax.random.key(0)
    weights, plan = trainer.network.init(key), trainer.ordinary_plan()

    twin = make_twin()
    torch_networks.copy_parameters(weights.params, twin)
    inputs = np.array(dataset.preprocess(images))
    torch_inputs = torch.tensor(inputs).permute(0, 3, 1, 2)
    logits = jax.jit(trainer.network.logits)(weights, inputs, key)
    np.testing.assert_allclose(logits, twin.eval()(torch_inputs).detach(), rtol=1e-3, atol=1e-3)

    ours, compile_seconds = our_steps(trainer, plan, weights, batch, steps)
    peers = [
        torch_steps(
            copy.deepcopy(twin).train().to(memory_format=layout),
            torch_inputs.clone(memory_format=layout),
            torch.tensor(labels).long(),
            steps,
        )
        for layout in (torch.contiguous_format, torch.channels_last)
    ]
    own, default, channels_last = (1e3 * t / steps for t in median_seconds(ours, *peers))
    print(f"{name}, batch 128: {own:.1f} ms a step, after {compile_seconds:.1f} s of compilation")
    print(f"  {own / default:.2f}× PyTorch's {default:.1f} ms")
    print(f"  {own / channels_last:.2f}× its {channels_last:.1f} ms with channels_last")


def members_beside_one() -> None:
    """Whole runs of the loop, with its data order and its checks, but without compilation."""
    dataset = data.load(data.DataConfig())

    def seconds(count: int) -> float:
        trainer = make_trainer("small_cnn", dataset)
        runs = trainer.train(trainer.ordinary_plan(), range(count))
        return sum(run.cost().seconds for run in runs)

    one, many = np.median([(seconds(1), seconds(MEMBERS)) for _ in range(3)], axis=0)
    print(f"small_cnn, one epoch: {one:.2f} s for one member, {many:.2f} s for {MEMBERS}")
    print(f"  {many / one / MEMBERS:.2f} × M times one")


if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.default_backend()}, torch {torch.__version__}")
    for part in sys.argv[1:] or [*NETWORKS, "members"]:
        if part == "members":
            members_beside_one()
        else:
            step_beside_pytorch(part)
