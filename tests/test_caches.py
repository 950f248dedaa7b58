"""The caches' limit, `cltrain cache`, and results that do not depend on either."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from cltrain import caches
from cltrain.checkpoint.format import read_checkpoint
from cltrain.data.description import Decoding
from cltrain.data.images import decode
from cltrain.processes import Workers, some_workers
from cltrain.threads import in_parallel
from tests.photos import save

CONFIG = """
device: numpy
data: {source: {image_folder: {path: photos, size: 40}}, batch_size: 4, validation: 0.2}
model: [global_avg_pool, dense: $outputs]
train: {epochs: 1}
"""


@pytest.fixture
def root(cli, image_cache, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(image_cache.parents[1]))
    draw = np.random.default_rng(0)
    for number in range(20):
        save(Path(f"photos/{number % 2}/{number}.png"), draw.integers(256, size=(9, 9, 3), dtype="u1"))
    Path("c.yaml").write_text(CONFIG)
    return image_cache.parents[1]


def large(root):
    return [each for each in root.rglob("*.rows") if each.stat().st_size > 2**16]


def test_the_entries_that_were_used_longest_ago_are_evicted(cli, root, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_GB", "0.00024")  # Two of the three.
    files = {}
    for age, size in enumerate((40, 41, 40, 42)):
        cli("check", "c.yaml", f"data.source.size={size}")
        files.setdefault(size, max(large(root), key=lambda each: each.stat().st_mtime_ns))
        if age == 1:
            os.utime(files[size], (1, 1))
    assert set(large(root)) == {files[40], files[42]}


def test_caches_far_below_their_limit_are_not_listed_for_every_run(cli, root, monkeypatch):
    cli("check", "c.yaml")
    caches.make_room()
    listings = []
    monkeypatch.setattr(caches, "entries", lambda: listings.append(1) or [])
    for needed, count in ((0, 0), (6 * 10**9, 0), (6 * 10**9, 1)):
        caches.make_room(needed)
        assert len(listings) == count


def test_clearing_removes_only_what_cltrain_can_make_again(cli, root):
    cli("check", "c.yaml")
    others = [root / "data/images/mine.rows", root / "data/fashion-mnist/train.gz"]
    for each in others:
        each.parent.mkdir(exist_ok=True)
        each.write_text("keep")
    assert (
        cli.json("cache")["bytes"] == sum(each.stat().st_size for each in root.rglob("?" * 32 + ".rows")) > 0
    )
    assert cli.json("cache", "--clear")["bytes"] == 0 and all(each.exists() for each in others)


def test_the_kinds_that_cache_shows_add_up_to_its_bytes(cli, root):
    texts = root / "data/texts" / f"{'0' * 32}.rows"
    texts.parent.mkdir(parents=True)
    texts.write_bytes(bytes(2048))
    sizes = cli.json("cache")
    assert sizes["texts"] == 2048 and sizes["images"] + sizes["texts"] + sizes["kernels"] == sizes["bytes"]
    assert "2.0 KiB of tokenized texts" in cli("cache").out


def test_a_limit_that_is_no_number_is_named(cli, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_GB", "lots")
    assert "CLTRAIN_CACHE_GB" in cli("cache", status=2).err


@pytest.mark.parametrize("limit", ["20", "0"])
def test_a_run_has_the_same_bits_whatever_is_cached(cli, root, monkeypatch, limit):
    cold = cli.json("fit", "c.yaml")
    monkeypatch.setenv("CLTRAIN_CACHE_GB", limit)
    caches.make_room()
    again = cli.json("fit", "c.yaml")
    first, second = (read_checkpoint(Path(each["run"], "best.h5")) for each in (cold, again))
    assert all(np.array_equal(first.weights[name], second.weights[name]) for name in first.weights)
    assert first.training.record == second.training.record
    assert any(root.rglob("*.rows")) == (limit != "0")


def test_commands_account_for_their_time(cli, root):
    fitted = cli.json("fit", "c.yaml")
    assert set(fitted["stages"]) == {
        "start",
        "data",
        "device",
        "upload",
        "compile",
        "train",
        "validate",
        "save",
        "report",
    }
    predicted = cli.json("predict", fitted["run"], "photos", "--device", "numpy")
    assert set(predicted["stages"]) == {
        "start",
        "load",
        "data",
        "device",
        "upload",
        "compile",
        "predict",
        "write",
    }


def test_parallel_work_keeps_its_order_and_reads_only_a_little_ahead():
    taken = []
    results = in_parallel(lambda n: n * n, (taken.append(n) or n for n in range(10_000)), batch=3)
    assert [next(results) for _ in range(7)] == [n * n for n in range(7)] and len(taken) < 200
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda n: 1 / n, [2, 1, 0, 3]))


def test_other_processes_decode_the_same_pixels_and_name_the_same_faults(root, monkeypatch):
    Path("photos/0/broken.png").write_text("no image")
    paths = sorted(map(str, Path("photos").glob("*/*")), reverse=True) * 4
    read = partial(decode.read_pixels, shape=(12, 12, 3), decoding=Decoding())
    here = [str(x) if isinstance(x, Exception) else x.tobytes() for x in decode.decode_all(read, paths)]
    used = []
    monkeypatch.setattr(Workers, "run", lambda *x, run=Workers.run: used.append(done := run(*x)) or done)
    for name, value in (("_FEWEST_PROCESSES", 1), ("_WORTH_PROCESSES_SECONDS", 1e-6), ("_ITEMS_TIMED", 2)):
        monkeypatch.setattr(decode, name, value)
    there = [str(x) if isinstance(x, Exception) else x.tobytes() for x in decode.decode_all(read, paths)]
    assert used and all(used) and there == here


def exits_in_a_worker(parent, item):
    return os._exit(1) if item == 3 and os.getpid() != parent else (item, os.getpid() == parent)


def test_what_a_worker_fails_to_do_is_done_in_the_parent():
    with some_workers() as workers:
        found = dict(workers.map(partial(exits_in_a_worker, os.getpid()), range(8), batch=1))
    assert list(found) == [*range(8)] and found[3] and not found[0]
