"""A table that waits on the disk gives what it would give in memory."""

from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.cli import main
from cltrain.data import schema
from cltrain.data.rows import is_on_disk
from cltrain.data.tables import cells, long, numbers, reader
from cltrain.experiment.config import load_experiment
from cltrain.experiment.dataset import load_dataset

CONFIG = """
device: numpy
data:
  source: {table: {path: t.csv, target: %s, ignore: id, columns: {note: text}}}
  validation: %s
model: [embedding: {output_dim: 4, input: note}, global_avg_pool: {name: words},
        concat: {input: columns, with: words}, dense: $outputs]
train: {epochs: 1}
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw, lines = np.random.default_rng(0), ["id;patient;day;size;share;town;note;kind;price"]
    for row in range(400):
        size = ["", "-9999", f"{draw.normal():.2f}".replace(".", ",")][min(row % 20, 2)]
        note = " ".join(draw.choice(["red", "old", "very", "small", "née"], 4))
        kind, price = ["a", "b", "Yes", "yes", ""][draw.integers(5)], f"{draw.integers(999)} €"
        day = f"{row % 28 + 1}/{row // 40 + 1}/2024"
        lines.append(f"{row};p{row // 4};{day};{size};{row % 90}%;t{draw.integers(30)};{note};{kind};{price}")
    Path("t.csv").write_text("\n".join([*lines, *lines[5:9]]), "utf-8")


def make_long(monkeypatch):
    monkeypatch.setattr(long, "MOST_HELD", 100)
    monkeypatch.setattr(schema, "_ENCODED_AT_ONCE", 1000)
    for module in (cells, numbers, reader):
        monkeypatch.setattr(module, "CHUNK_CELLS", 90)


@pytest.mark.parametrize(
    ("target", "validation"), [("kind", "0.2"), ("price", "{group: patient}"), ("price", "{time: day}")]
)
def test_it_trains_to_the_same_bits_with_the_same_warnings(monkeypatch, caplog, target, validation):
    Path("c.yaml").write_text(CONFIG % (target, validation))
    held, warnings = read_checkpoint(cltrain.fit("c.yaml").run / "last.h5"), caplog.messages
    caplog.clear()
    make_long(monkeypatch)
    run = cltrain.fit("c.yaml").run
    spilled = read_checkpoint(run / "last.h5")
    assert caplog.messages == warnings and spilled.schema.to_texts() == held.schema.to_texts()
    np.testing.assert_equal((spilled.weights, spilled.digests), (held.weights, held.digests))
    assert spilled.training.record == held.training.record and (run / "report.html").exists()
    assert all(
        map(is_on_disk, load_dataset(load_experiment(Path("c.yaml"), [])).splits["train"].inputs.values())
    )


def test_init_proposes_the_same_config(monkeypatch):
    assert main(["init", "t.csv", "--target", "price", "-o", "held.yaml"]) == 0
    make_long(monkeypatch)
    assert main(["init", "t.csv", "--target", "price", "-o", "long.yaml"]) == 0
    assert Path("long.yaml").read_text().replace("long.yaml", "held.yaml") == Path("held.yaml").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_a_long_column_indexes_as_a_list_does(monkeypatch, seed):
    whole, draw = reader.read_table(Path("t.csv")).column("note"), np.random.default_rng(seed)
    make_long(monkeypatch)
    column, rows = reader.read_table(Path("t.csv")).column("note"), draw.integers(404, size=50)
    part = slice(*draw.integers(-500, 500, 2), draw.choice([1, 7, -3]))
    assert isinstance(column, long.LongColumn) and [*column] == whole and column[part] == whole[part]
    assert column[rows].tolist() == [column[row - 404] for row in rows] == [whole[row] for row in rows]
