"""Commands as a newcomer types them, on NumPy, in an empty folder."""

import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

from cltrain.cli import main


class User:
    def __init__(self, capsys):
        self._capsys, self.random = capsys, np.random.default_rng(0)

    def __call__(self, line, status=0):
        self._capsys.readouterr()
        device = ["--device", "numpy"] if line.startswith(("fit", "predict", "eval", "report")) else []
        code = main(shlex.split(line) + device)
        self.out, self.err = self._capsys.readouterr()
        assert code == status, self.out + self.err
        return self.out + self.err

    def json(self, line):
        self(f"{line} --json")
        return json.loads(self.out)

    def rows(self, line):
        self(line)
        return list(csv.DictReader(io.StringIO(self.out)))

    def write(self, path="t.csv", **columns):
        with Path(path).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])

    def init(self, options="--target y", data="t.csv"):
        """The config that it writes. `said` is what it printed."""
        Path("c.yaml").unlink(missing_ok=True)
        self.said = self(f"init {data} {options} -o c.yaml")
        return yaml.safe_load(Path("c.yaml").read_text(encoding="utf-8"))

    def fit(self, options="train.epochs=8", out="run"):
        return self.json(f"fit c.yaml {options} --out {out}")

    def noise(self, rows, columns=6):
        return {f"x{n}": self.random.normal(size=rows).round(4) for n in range(columns)}


@pytest.fixture
def user(cli, capsys):
    return User(capsys)
