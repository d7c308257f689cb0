"""The progress bar."""

import sys

from tqdm import tqdm

from uq_jax.training import hosts


def progress_bar(label: str, total: int, *, done: int = 0, show: bool = True) -> tqdm:
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        disable=not (show and hosts.is_first()),
        bar_format="{desc:<32} {percentage:3.0f}% |{bar:20}| {elapsed}, {remaining} left{postfix}",
        # A log file gets a line now and then, where a terminal redraws one.
        mininterval=0.2 if sys.stderr.isatty() else 5,
        smoothing=0.1,
    )
