"""Training curves for TensorBoard."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Curves:
    """One run's scalars. Points after `first_step`, left by an interrupted run, are hidden."""

    def __init__(self, folder: Path, first_step: int) -> None:
        # Its SummaryWriter writes from a thread, in which a full disk would go unnoticed.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2

        folder.mkdir(parents=True, exist_ok=True)
        self._event: Any = event_pb2.Event  # pyright: ignore[reportAttributeAccessIssue]
        self._writer = EventsWriter(str(folder / "events"), f".{first_step}")
        self._write(first_step + 1, session_log={"status": "START"})

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._write(step, summary={"value": values})

    def close(self) -> None:
        # Every point has been flushed, or has already raised its error.
        with contextlib.suppress(OSError):
            self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        self._writer.write_event(self._event(wall_time=time.time(), step=step, **content))
        self._writer.flush()
