"""How much faster do members train together than one after another?

    python -m benchmarks.vectorised_members                   # 16 ResNet-20s, meant for one GPU
    python -m benchmarks.vectorised_members --model=small_cnn --members=8 --steps=40

It times the real loop, with its data feed and augmentation, on random images of CIFAR's shape.
On two CPU cores with JAX 0.10.2, a step of 8 small_cnn members took 98 ms in turn and 230 ms
vectorised. It has not been run on a GPU.
"""

import argparse
import dataclasses
import functools

import numpy as np

from uq_jax import models
from uq_jax.data import Dataset, PadCropFlip, from_arrays
from uq_jax.training import DeviceConfig, Recipe, Trainer
from uq_jax.training.devices import describe_devices

BATCH_SIZE = 128


def random_images(steps: int) -> Dataset:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(steps * BATCH_SIZE, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(len(images)) % 10
    return from_arrays((images, labels), validation=(images[:1], labels[:1]), augment=PadCropFlip())


def step_seconds(config: models.ModelConfig, data: Dataset, members: int, how: str) -> float:
    """The time in which all members take one step. The first of two epochs only warms up."""
    make_model = functools.partial(models.build, config, data.input_shape, data.num_classes)
    recipe = Recipe(epochs=2, batch_size=BATCH_SIZE, learning_rate=1e-3, optimizer="sgd")
    trainer = Trainer(make_model, data, recipe, devices=DeviceConfig(how), progress=False)
    plan = dataclasses.replace(trainer.ordinary_plan(), snapshots=(1,))
    runs = trainer.train(plan, range(members))
    return (
        sum(run.cost(2).seconds - run.cost(1).seconds for run in runs) / trainer.steps_per_epoch()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet20")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--members", type=int, default=16)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    config = models.ModelConfig(arguments.model, dtype=arguments.dtype)
    measure = functools.partial(step_seconds, config, random_images(arguments.steps))
    members = arguments.members

    one = measure(1, "sequential")
    in_turn, together = measure(members, "sequential"), measure(members, "vectorised")

    print(f"{config.name} in {config.dtype}, batch {BATCH_SIZE}, on {describe_devices()}")
    print(f"one member:      {1e3 * one:8.1f} ms a step")
    print(
        f"{members:3} in turn:     {1e3 * in_turn:8.1f} ms, {in_turn / members / one:.2f} × M × one"
    )
    print(f"{members:3} vectorised:  {1e3 * together:8.1f} ms, {in_turn / together:.2f}× the speed")


if __name__ == "__main__":
    main()
