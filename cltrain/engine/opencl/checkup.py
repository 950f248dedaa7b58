"""Runs the checks of `devices --test` in another process, since a faulty driver may crash or hang."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from cltrain.engine.opencl.checks import AMP_OF, checks_for
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.drivers import find_devices
from cltrain.engine.opencl.matrix_check import try_units, verdict
from cltrain.errors import CltrainError

TIMEOUT_SECONDS = 300
_START = "start"
_MARK = "cltrain-checkup:"  # Drivers print too.


@dataclass(frozen=True)
class CheckResult:
    name: str
    error: float | None = None
    fault: str | None = None


def retry_matrix_units(cl_device: Any) -> dict[str, str]:
    """Makes the self-check of AMD's and Intel's units again, whatever it gave before. Gives its verdicts."""
    return {
        f"{name}, {amp}": verdict(outcome)
        for half, amp in AMP_OF.items()
        for name, outcome in try_units(OpenCLDevice, cl_device, half).items()
    }


def run_checkup(device_index: int) -> list[CheckResult]:
    """After a crash, a new process goes on with the next check."""
    results: list[CheckResult] = []
    while True:
        try:
            command = _command(device_index, len(results))
            done = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS)
            output, errors, status = done.stdout, done.stderr, done.returncode
        except subprocess.TimeoutExpired as late:
            output, errors, status = late.stdout or b"", late.stderr or b"", None
        running, finished = _START, False
        for line in output.decode(errors="replace").splitlines():
            message = json.loads(line.partition(_MARK)[2] or "{}")
            running, finished = message.get("begins", running), finished or "finished" in message
            if "name" in message:
                results.append(CheckResult(**message))
                running = _START
        if finished and status == 0:
            return results
        fault = f"no answer in {TIMEOUT_SECONDS} s" if status is None else f"crashed with status {status}"
        last_words = errors.decode(errors="replace").strip().splitlines()[-3:]
        results.append(CheckResult("exit" if finished else running, fault="; ".join([fault, *last_words])))
        if status is None or running == _START:
            return results


def _command(device_index: int, first: int) -> list[str]:
    # The child must find this very package, however it came to be on the path.
    start = f"import sys; sys.path[:] = {sys.path!a}; from {__name__} import _main"
    return [sys.executable, "-c", f"{start}; _main({device_index}, {first})"]


def _tell(**message: Any) -> None:
    sys.stdout.write(f"{_MARK}{json.dumps(message)}\n")
    sys.stdout.flush()


def _main(device_index: int, first: int) -> None:
    found = find_devices()[device_index]
    if found.fault:
        _tell(**asdict(CheckResult(_START, fault=found.fault)))
    else:
        device = OpenCLDevice(found.cl_device)
        for check in islice(checks_for(device), first, None):
            _tell(begins=check.name)
            try:
                _tell(**asdict(CheckResult(check.name, check.run(device))))
            except CltrainError as error:
                _tell(**asdict(CheckResult(check.name, fault=str(error))))
    _tell(finished=True)
