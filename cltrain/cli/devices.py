"""`cltrain devices`"""

from typing import Annotated

from rich.table import Table
from typer import Option

from cltrain.cli.options import Debug, DeviceChoice, Json
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError

REPORTED = ("index", "name", "kind", "driver", "driver_version", "memory_bytes", "compute_units", "fault")


def devices(
    test: Annotated[bool, Option("--test", help="Check each device's kernels against NumPy.")] = False,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """List the OpenCL devices, best first, and whether each can run a kernel."""
    if test:
        from cltrain.cli.device_report import report_on_devices

        report_on_devices(device, json)
    elif device is not None:
        raise InputError("--device chooses what --test checks. Add --test, or leave --device out.")
    else:
        _list(json)


def _list(json: bool) -> None:
    from cltrain.engine.devices import driver_advice, list_devices

    found, out = list_devices(), console(json)
    default = next((device for device in found if device.fault is None), None)
    if json:
        print_json({"devices": [{field: getattr(device, field) for field in REPORTED} for device in found]})
    elif found:
        table = Table(box=None, pad_edge=False)
        for heading in ("index", "name", "kind", "driver", "memory", "status"):
            table.add_column(heading, overflow="fold")
        for device in found:
            status = "fails" if device.fault else "default" if device is default else "works"
            memory = f"{device.memory_bytes / 2**30:.1f} GiB"
            table.add_row(str(device.index), device.name, device.kind, device.driver, memory, status)
        out.print(table, soft_wrap=False)
    for device in found:
        if device.fault:
            out.print(f"Device {device.index} cannot run kernels: {device.fault}")
    if default is None:
        out.print(f"No working OpenCL device was found, so cltrain will run on NumPy. {driver_advice()}")
