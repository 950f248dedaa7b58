"""A schedule decides the order of a kernel's sums, and so the bits. A run keeps the ones it began with."""

from typing import TYPE_CHECKING, cast

from cltrain.checkpoint.format import KernelChoices
from cltrain.engine import Device, State

if TYPE_CHECKING:
    from cltrain.engine.opencl.device import OpenCLDevice
    from cltrain.engine.opencl.state import OpenCLState


def choices_of(state: State) -> KernelChoices | None:
    if state.device.kind == "numpy":
        return None
    from cltrain.engine.opencl.tuned import as_entries

    device, used = cast("OpenCLDevice", state.device), cast("OpenCLState", state).schedules
    # The tuned ones too, for the step that is compiled when more layers thaw.
    return KernelChoices(driver=device.cache.folder.name, schedules=as_entries({**device.tuned, **used}))


def with_choices(device: Device, choices: KernelChoices | None) -> Device:
    """The device with these in place of its tuning cache, if they were made for it and its driver."""
    if device.kind == "numpy" or choices is None:
        return device
    from cltrain.engine.opencl.tuned import from_entries

    opened = cast("OpenCLDevice", device)
    if opened.cache.folder.name != choices.driver:
        return device
    return opened.with_schedules(from_entries(choices.schedules))
