import json

import pytest

from cltrain.cli import main
from cltrain.engine.opencl import checkup

# A driver that gets one function wrong, and another that ends the process in reductions.
SABOTAGE = """
import itertools, os
from cltrain.engine.opencl import builder
from cltrain.engine.opencl import checkup
build, checks_for = builder.Builder.build, checkup.checks_for
def faulty(self, sources):
    changed = {text: text.replace("tanh(", "sin(") for text in sources}
    if any("// reduce" in text for text in changed):
        os._exit(11)
    built = build(self, changed.values())
    return {text: built[new] for text, new in changed.items()}
builder.Builder.build = faulty
checkup.checks_for = lambda device: itertools.islice(checks_for(device), 4)
"""


@pytest.mark.slow
def test_a_working_device_passes(device_choice, capsys):
    assert main(["devices", "--test", "--json", "--device", device_choice]) == 0
    output = capsys.readouterr()
    report = json.loads(output.out)
    names = " ".join(check["name"] for check in report["devices"][0]["checks"])
    assert all(part in names for part in ("map", "reduce", "window", "scatter", "_tiles", "bf16", "fp16"))
    assert report["passed"] and report["devices"][0]["driver_version"] in output.err


def test_wrong_numbers_and_crashes_are_reported(device_choice, monkeypatch, capsys):
    def sabotaged(*arguments, command=checkup._command):
        *start, code = command(*arguments)
        return [*start, code.replace("; _main(", f"; exec({SABOTAGE!r}, {{}}); _main(")]

    monkeypatch.setattr(checkup, "_command", sabotaged)
    assert main(["devices", "--test", "--json", "--device", device_choice]) == 1
    report = json.loads(capsys.readouterr().out)
    faults = {check["name"]: check["fault"] for check in report["devices"][0]["checks"]}
    assert "is wrong by" in faults["map"] and "crashed with status 11" in faults["reduce"]
    assert faults["scatter"] is None and not report["passed"]


@pytest.mark.parametrize("arguments", [["--test", "--device", "no such card"], ["--device", "0"]])
def test_a_choice_that_cannot_be_honoured_is_refused(arguments):
    assert main(["devices", *arguments]) == 2
