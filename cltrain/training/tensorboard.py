"""Each epoch's figures as TensorBoard events. Like metrics.csv, they follow the record."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.checkpoint.format import Epoch
from cltrain.experiment.train_section import TrainSection

FOLDER, _NAME = "tensorboard", "events.out.tfevents.{}.cltrain"
_log = logging.getLogger(__name__)


class EventFile:
    """Does nothing unless `train.tensorboard` is set. A failure to write is one warning."""

    def __init__(self, train: TrainSection):
        self._wanted, self._logged = train.tensorboard, 0
        self._writer: Any = None
        if self._wanted and find_spec("tensorboardX") is None:
            raise train.error(
                "it needs the extra 'tensorboard'. Run: pip install tensorboardX", "tensorboard"
            )

    def update(self, run: Path, history: Sequence[Epoch], is_finished: bool = False) -> None:
        """A run that `is_finished` gets no new file, unless its log lacks epochs."""
        if not self._wanted:
            return
        try:
            if is_finished and len(_losses_in(run / FOLDER)) == len(history):
                return
            if self._writer is None:
                self._begin(run / FOLDER, history)
            for epoch in history[self._logged :]:
                figures = {**epoch.metrics, "lr": epoch.lr}
                values = [{"tag": name, "simple_value": value} for name, value in figures.items()]
                self._write(step=epoch.epoch, summary={"value": values})
            self._writer.flush()
            self._logged = len(history)
        except OSError as error:
            self._wanted = False
            _log.warning("cannot write in %s: %s. Training goes on without it.", run / FOLDER, error.strerror)

    def close(self) -> None:
        if self._writer is not None:
            with suppress(OSError):
                self._writer.close()

    def _begin(self, folder: Path, history: Sequence[Epoch]) -> None:
        """Goes on after the logged epochs that agree with the record. A kill may leave more, or fewer."""
        from tensorboardX import RecordWriter

        folder.mkdir(exist_ok=True)
        earlier = _losses_in(folder)
        same = takewhile(lambda each: earlier.get(each.epoch) == np.float32(each.metrics["loss"]), history)
        self._logged = len(list(same))
        name = _NAME.format("{}.{:09}".format(*divmod(time.time_ns(), 10**9)))
        self._writer = RecordWriter(str(folder.absolute() / name))
        self._write(file_version="brain.Event:2")
        # Makes TensorBoard drop what it has read from this step on.
        self._write(step=self._logged + 1, session_log={"status": "START"})

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _losses_in(folder: Path) -> dict[int, float]:
    """By epoch, as TensorBoard shows them. tensorboardX has no reader."""
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    losses: dict[int, float] = {}
    for file in sorted(folder.glob(_NAME.format("*"))):
        with suppress(DecodeError):
            for event in map(Event.FromString, _records(file.read_bytes())):
                if event.HasField("session_log"):
                    losses = {step: loss for step, loss in losses.items() if step < event.step}
                losses.update((event.step, x.simple_value) for x in event.summary.value if x.tag == "loss")
    return losses


def _records(data: bytes) -> Iterator[bytes]:
    """Each has 8 bytes of length and 4 of checksum before it, and 4 after. The last may be cut short."""
    start = 0
    while (end := start + 16 + int.from_bytes(data[start : start + 8], "little")) <= len(data):
        yield data[start + 12 : end - 4]
        start = end
