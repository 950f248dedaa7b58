import json

from cltrain.cli import main
from cltrain.engine import devices
from cltrain.engine.opencl import drivers


def test_lists_this_machines_devices(device_choice, capsys):
    assert main(["devices", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["devices"]
    assert [device["index"] for device in listed] == list(range(len(listed)))
    assert any(device["fault"] is None and device["memory_bytes"] > 0 for device in listed)
    assert main(["devices"]) == 0
    assert capsys.readouterr().out.count("default") == 1


def test_shows_the_fault_and_the_remedy(monkeypatch, capsys):
    broken = drivers.FoundDevice(0, "Fiji [old]", "gpu", "Clover", "1.1", 2**32, 64, cl_device=None)
    monkeypatch.setattr(drivers, "probe", lambda device: "error: no target")
    monkeypatch.setattr(devices, "list_devices", lambda: [broken])
    assert main(["devices"]) == 0
    output = capsys.readouterr().out
    assert all(part in output for part in ("Fiji [old]", "fails", "no target", "To install a CPU driver"))


def test_json_stays_alone_on_standard_output_without_a_driver(monkeypatch, capsys):
    monkeypatch.setattr(devices, "list_devices", list)
    assert main(["devices", "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out) == {"devices": []}
    assert "To install a CPU driver" in output.err
