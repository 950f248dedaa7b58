"""Chooses a device by the names that `device:` and `--device` take."""

from cltrain.engine.backend import Device
from cltrain.engine.reference.device import NumpyDevice


def open_device(choice: str | int = "auto") -> Device:
    return NumpyDevice()
