"""`cltrain devices --test`: a report with all that a bug ticket needs."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from cltrain import __version__
from cltrain.cli.output import console, print_json
from cltrain.engine.devices import driver_advice, list_devices, matching_devices
from cltrain.errors import RunError

_FIELDS = ("index", "name", "kind", "driver", "driver_version", "memory_bytes", "compute_units")
_LIMITS = ("max_group_size", "local_bytes", "max_buffer_bytes", "max_arguments", "vector_width")


def report_on_devices(choice: str | None, json: bool) -> None:
    found, out = list_devices() if choice is None else matching_devices(choice), console(json)
    system = {"cltrain": __version__, **{name: version(name) for name in ("pyopencl", "numpy")}}
    system |= {"python": platform.python_version(), "os": platform.platform()}
    out.print(", ".join(f"{name} {value}" for name, value in system.items()))
    reports = [_report_on(device, json) for device in found]
    failed = [str(report["index"]) for report in reports if not report["passed"]]
    if json:
        print_json({"system": system, "devices": reports, "passed": bool(reports) and not failed})
    if not reports:
        raise RunError(f"there is no OpenCL device to test. {driver_advice()}")
    if failed:
        raise RunError(
            f"checks failed on device {', '.join(failed)}. Update its driver or train on another device, "
            "and put this whole report in a bug ticket."
        )
    out.print("\nAll checks passed.")


def _report_on(device: Any, json: bool) -> dict[str, Any]:
    from cltrain.engine.checkup.process import examine
    from cltrain.engine.opencl.limits import target_of

    out, target = console(json), target_of(device.cl_device)
    limits = {name: getattr(target, name) for name in _LIMITS}
    report = {name: getattr(device, name) for name in _FIELDS}
    report |= {"opencl": device.cl_device.version.strip(), "limits": limits}
    out.print(f"\nDevice {device.index}: {device.name} ({device.kind})")
    out.print(f"  {device.driver} {device.driver_version}, {report['opencl']}")
    sizes = {"memory_bytes": device.memory_bytes, "compute_units": device.compute_units, **limits}
    out.print("  " + ", ".join(f"{name} {value}" for name, value in sizes.items()))
    outcomes = examine(device.index)
    for outcome in outcomes:
        verdict, detail = ("FAIL", outcome.fault) if outcome.fault else ("ok", f"error {outcome.error:.0e}")
        out.print(f"  {verdict:4}  {outcome.name:52}  {detail}", style="red" if outcome.fault else None)
    return report | {"checks": list(map(asdict, outcomes)), "passed": not any(x.fault for x in outcomes)}
