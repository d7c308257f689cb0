"""The progress bar."""

from tqdm import tqdm

from uq_jax.progress import is_watched
from uq_jax.training import hosts


def progress_bar(label: str, total: int, *, done: int = 0, show: bool = True) -> tqdm:
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        disable=not (show and is_watched() and hosts.is_first()),
        bar_format="{desc:<32} {percentage:3.0f}% |{bar:20}| {elapsed}, {remaining} left{postfix}",
        mininterval=0.2,
        smoothing=0.1,
    )
