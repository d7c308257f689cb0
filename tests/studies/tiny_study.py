"""A small comparison as a process of its own: python -m tests.studies.tiny_study WORKDIR ..."""

import argparse
import functools
import os
import signal
import time

import jax
from orbax.checkpoint import PyTreeCheckpointHandler

from tests.training import toy
from uq_jax.methods import Catalogue
from uq_jax.methods.snapshots import Snapshots
from uq_jax.store import member_logits as predictions
from uq_jax.studies import compare, member_logits
from uq_jax.training import DeviceConfig, Recipe, hosts, loop, runs

# After any of these, the process can be made to die as in a power cut.
MOMENTS = {
    "checkpoint": (runs.Run, "save"),
    "half_a_checkpoint": (PyTreeCheckpointHandler, "save"),
    "member_logits": (member_logits._Output, "add"),
    "half_a_model": (predictions, "_save_array"),
}


def kill_after(moment, calls):
    owner, name = MOMENTS[moment]
    original, countdown = getattr(owner, name), iter(range(calls - 1, -1, -1))

    def call_then_die(*arguments, **options):
        original(*arguments, **options)
        if next(countdown) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, call_then_die)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("workdir")
    parser.add_argument("--kill", nargs=2, metavar=("MOMENT", "CALLS"))
    parser.add_argument("--join", nargs=2, metavar=("ADDRESS", "PROCESS"))
    parser.add_argument("--scoring_seconds", type=float, default=0)
    arguments = parser.parse_args()

    def score(*_):
        time.sleep(arguments.scoring_seconds)
        print("Scored.")

    compare.study._score_and_publish = score
    if arguments.kill:
        loop.CHECKPOINT_SECONDS = 0
        kill_after(arguments.kill[0], int(arguments.kill[1]))
    config = compare.Config(
        # Batches of 10 do not divide among 4 or 8 devices, so there the member axis is padded.
        train=Recipe(epochs=2, batch_size=10, learning_rate=0.05, optimizer="sgd"),
        methods=("mc_dropout", "snapshots"),
        method=Catalogue(snapshots=Snapshots(cycle_epochs=1)),
        num_members=3,
        repeats=2,
    )
    if arguments.join:
        address, process = arguments.join
        config.devices = DeviceConfig(coordinator=address, num_processes=2, process_id=int(process))
        # By default JAX ends a process that is still at work five minutes after the others left.
        jax.distributed.initialize = functools.partial(
            jax.distributed.initialize, shutdown_timeout_seconds=2
        )
        hosts._HEARTBEAT_SECONDS = 0.5
        config.devices.join_hosts()
    compare.run(config, arguments.workdir, make_model=toy.CNN, data=toy.images())


if __name__ == "__main__":
    main()
