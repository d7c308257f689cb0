"""A student's step under the oracle beside PyTorch's, and the silhouette beside scikit-learn's.

python -m benchmarks.oracle_step [step] [silhouette]

Teacher and student are both the small network. Our step is the loop's own, so it includes
augmentation and preprocessing. PyTorch's gets its batch ready-made, in both memory formats.
"""

import copy
import sys
from collections.abc import Callable

import jax
import numpy as np

from benchmarks.timing import median_seconds, peak_megabytes, seconds
from uq_jax.distillation import Distillation, Teacher, Teaching, silhouette
from uq_jax.training.objective import Batch

TEACHING = Teaching(gamma=0.1)
STEPS = 10


def step_beside_pytorch() -> None:
    # Imported here, so that PyTorch's memory does not count against the silhouette.
    import torch
    from torch.nn import functional

    from benchmarks import torch_networks
    from benchmarks.training_step import RECIPE, make_trainer, our_steps
    from uq_jax import data

    images = np.random.default_rng(0).integers(256, size=(128, 28, 28, 1), dtype=np.uint8)
    labels = np.arange(128, dtype=np.int32) % 10
    dataset = data.from_arrays(
        (images, labels), validation=(images, labels), augment=data.PadCropFlip()
    )
    trainer = make_trainer("small_cnn", dataset)
    weights = trainer.network.init(jax.random.key(0))
    teacher = Teacher.trained_on(dataset, trainer.network, [weights])
    twin = torch_networks.SmallCNN()
    torch_networks.copy_parameters(weights.params, twin)
    inputs, torch_labels = np.array(dataset.preprocess(images)), torch.tensor(labels).long()

    def torch_targets(frozen: torch.nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        inputs = inputs.detach().requires_grad_()
        loss = functional.cross_entropy(frozen(inputs), torch_labels, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, inputs)
        with torch.no_grad():
            return frozen(inputs - TEACHING.gamma * inputs.abs() * gradient)

    def torch_steps(layout: torch.memory_format) -> Callable[[], None]:
        student = copy.deepcopy(twin).train().to(memory_format=layout)
        frozen = copy.deepcopy(student).eval().requires_grad_(False)
        batch = torch.tensor(inputs).permute(0, 3, 1, 2).clone(memory_format=layout)
        np.testing.assert_allclose(torch_targets(frozen, batch), our_targets, atol=1e-3)
        optimizer = torch.optim.SGD(
            student.parameters(), 0.1, RECIPE.momentum, weight_decay=RECIPE.weight_decay
        )

        def run() -> None:
            for _ in range(STEPS):
                logits, temperature = student(batch), TEACHING.temperature
                target = (torch_targets(frozen, batch) / temperature).softmax(1)
                own = (logits / temperature).log_softmax(1)
                response = temperature**2 * functional.kl_div(own, target, reduction="batchmean")
                optimizer.zero_grad()
                (functional.cross_entropy(logits, torch_labels) + response).backward()
                optimizer.step()

        return run

    targets = jax.jit(lambda teacher, batch: teacher.targets(batch, TEACHING).logits[0])
    our_targets = targets(teacher, Batch(inputs, labels))
    plan = Distillation(teacher, TEACHING).plan(trainer)
    ours, compile_seconds = our_steps(trainer, plan, weights, (images, labels), STEPS)
    peers = map(torch_steps, (torch.contiguous_format, torch.channels_last))
    own, default, channels_last = (1e3 * t / STEPS for t in median_seconds(ours, *peers))
    print(f"Oracle step, batch 128: {own:.1f} ms, after {compile_seconds:.1f} s of compilation")
    print(f"  {own / default:.2f}× PyTorch {torch.__version__}'s {default:.1f} ms")
    print(f"  {own / channels_last:.2f}× its {channels_last:.1f} ms with channels_last")


def silhouette_beside_scikit_learn() -> None:
    """One call each, with our compilation. Ours goes first, since a peak of memory never falls."""
    from sklearn.metrics import silhouette_score

    rng = np.random.default_rng(0)
    labels = rng.integers(100, size=50_000)
    points = rng.standard_normal((50_000, 100), np.float32) + 8 * np.eye(100, dtype="f")[labels]
    for name, score in (("ours", silhouette), ("scikit-learn", silhouette_score)):
        values = []
        taken = seconds(lambda: values.append(float(score(points, labels))))  # noqa: B023
        peak = peak_megabytes() / 1024
        print(
            f"Silhouette of {points.shape}, {name}: {values[0]:.6f}, {taken:.1f} s, {peak:.2f} GB"
        )


if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.default_backend()}")
    parts = {"silhouette": silhouette_beside_scikit_learn, "step": step_beside_pytorch}
    for part in sys.argv[1:] or parts:
        parts[part]()
