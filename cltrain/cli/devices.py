"""`cltrain devices`"""

import os
import platform
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cltrain import __version__
from cltrain.cli.options import Debug, DeviceChoice, Json
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError, RunError
from cltrain.files import replacing

_REPORT = Path("cltrain-devices.json")
_FIELDS = ("index", "name", "kind", "driver", "driver_version", "memory_bytes", "compute_units")
_LIMITS = ("max_group_size", "local_bytes", "max_buffer_bytes", "max_arguments", "vector_width")


def devices(
    test: Annotated[bool, Option("--test", help="Check each device's kernels against NumPy.")] = False,
    report: Annotated[
        bool, Option("--report", help=f"Test and time each device, and write {_REPORT} for a bug report.")
    ] = False,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """List the OpenCL devices, best first, and whether each can run a kernel."""
    if test or report:
        _test(device, report, json)
    elif device is not None:
        raise InputError("--device chooses what --test checks. Add --test, or leave --device out.")
    else:
        _list(json)


def _list(json: bool) -> None:
    from cltrain.engine.devices import driver_advice, list_devices

    found, out = list_devices(), console(json)
    default = next((device for device in found if device.fault is None), None)
    if json:
        print_json({"devices": [{key: getattr(each, key) for key in (*_FIELDS, "fault")} for each in found]})
    elif found:
        rows = []
        for each in found:
            status = "fails" if each.fault else "default" if each is default else "works"
            memory = f"{each.memory_bytes / 2**30:.1f} GiB"
            rows.append([str(each.index), each.name, each.kind, each.driver, memory, status])
        out.listing(rows, ["index", "name", "kind", "driver", "memory", "status"])
    for device in found:
        if device.fault:
            out.print(f"Device {device.index} cannot run kernels: {device.fault}")
    if default is None:
        out.print(f"No working OpenCL device was found, so cltrain will run on NumPy. {driver_advice()}")


def _test(choice: str | None, writes_report: bool, json: bool) -> None:
    """Prints everything that a bug report needs."""
    from importlib.metadata import version

    from cltrain.engine.devices import driver_advice, list_devices, matching_devices

    found, out = list_devices() if choice is None else matching_devices(choice), console(json)
    system = {"cltrain": __version__, **{name: version(name) for name in ("pyopencl", "numpy")}}
    system |= {"python": platform.python_version(), "os": platform.platform()}
    system |= {name: os.environ[name] for name in ["CLTRAIN_PORTABLE"] if name in os.environ}
    out.print(", ".join(f"{name} {value}" for name, value in system.items()))
    reports = [_test_one(device, writes_report, json) for device in found]
    failed = [str(report["index"]) for report in reports if not report["passed"]]
    result = {"system": system, "devices": reports, "passed": bool(reports) and not failed}
    if writes_report:
        with replacing(_REPORT) as file:  # A compiler's message may hold a path with the user's name.
            file.write(dumps(result, indent=2).replace(dumps(str(Path.home() / "_"))[1:-2], "~/").encode())
        out.print(f"\nWrote {_REPORT}.")
    if json:
        print_json(result)
    if not reports:
        raise RunError(f"there is no OpenCL device to test. {driver_advice()}")
    if failed:
        raise RunError(
            f"checks failed on device {', '.join(failed)}. Update its driver or train on another device, "
            "and attach the file from `cltrain devices --report` to a bug report."
        )
    out.print("\nAll checks passed.")


def _test_one(device: Any, is_timed: bool, json: bool) -> dict[str, Any]:
    from cltrain.engine.opencl.checkup import retry_matrix_units, run_checkup
    from cltrain.engine.opencl.limits import target_of
    from cltrain.engine.opencl.speeds import measure_speeds

    out, target = console(json), target_of(device.cl_device)
    limits = {name: getattr(target, name) for name in _LIMITS}
    report = {name: getattr(device, name) for name in _FIELDS}
    report |= {"opencl": device.cl_device.version.strip(), "limits": limits}
    out.print(f"\nDevice {device.index}: {device.name} ({device.kind})")
    out.print(f"  {device.driver} {device.driver_version}, {report['opencl']}")
    sizes = {"memory_bytes": device.memory_bytes, "compute_units": device.compute_units, **limits}
    out.print("  " + ", ".join(f"{name} {value}" for name, value in sizes.items()))
    report["matrix_units"] = retry_matrix_units(device.cl_device)
    for name, verdict in report["matrix_units"].items():
        out.print(f"  {name}: {verdict}")
    outcomes = run_checkup(device.index)
    for outcome in outcomes:
        verdict, detail = ("FAIL", outcome.fault) if outcome.fault else ("ok", f"error {outcome.error:.0e}")
        out.print(f"  {verdict:4}  {outcome.name:52}  {detail}", style="red" if outcome.fault else None)
    report |= {"checks": list(map(asdict, outcomes)), "passed": not any(x.fault for x in outcomes)}
    if is_timed and report["passed"]:
        report["speeds"] = measure_speeds(device.index)
        out.print("  " + ", ".join(f"{name} {value}" for name, value in (report["speeds"] or {}).items()))
    return report
