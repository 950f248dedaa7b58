"""The benchmark command keeps working. No speed is asserted."""

import json

import pytest

from tests.benchmarks import compare


def test_the_ratio_is_to_pytorchs_faster_mode(torch, capfd):
    assert compare.main(["mlp", "--device", "numpy", "--json"]) == 0
    output = capfd.readouterr()
    [row] = json.loads(output.out)["models"]
    times = [
        json.loads(line.partition(":")[2])["ms_per_step"]
        for line in output.err.splitlines()
        if "mlp pytorch:" in line
    ]
    assert len(times) == 2
    assert row["ratio"] == pytest.approx(min(times) / row["cltrain"]["ms_per_step"])
    assert row["pytorch"]["batch_size"] == row["cltrain"]["batch_size"]


def test_a_side_that_fails_is_named_and_the_other_is_still_shown(capfd):
    assert compare.main(["mlp", "--device", "numpy", "--torch", "graph"]) == "failed: pytorch on mlp"
    row = next(line for line in capfd.readouterr().out.splitlines() if line.split()[:2] == ["mlp", "128"])
    assert "off / -" in row
