"""Arrays that stay on the disk read as those in memory do."""

import os
import re
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

from cltrain.data import rows
from cltrain.data.feeding import feed
from cltrain.data.rows import Rows, choose_rows, left_on_disk
from cltrain.errors import InputError, RunError
from cltrain.experiment.dataset import load_dataset
from cltrain.formats import mapped
from cltrain.formats.arrays import read_arrays
from cltrain.training.saver import Saver
from tests.datasets import only
from tests.tiny import fit, tiny

VALUES = np.random.default_rng(0).normal(size=(50, 3, 2))
LABELS = np.arange(50) // 25


def hdf5(**options):
    def save(file, x, y):
        with h5py.File(file, "w", userblock_size=options.get("userblock_size")) as root:
            root.create_dataset("x", data=x, **{k: v for k, v in options.items() if k != "userblock_size"})
            root["y"] = y

    return save


SAVERS = {
    "npz": np.savez,
    "packed npz": np.savez_compressed,
    "big-endian npz": lambda file, x, y: np.savez(file, y=y, x=x.astype(">f8")),
    "hdf5": hdf5(),
    "hdf5 behind a user block": hdf5(userblock_size=512),
    "chunked hdf5": hdf5(chunks=(7, 2, 1), compression="gzip"),
}


@pytest.fixture
def all_is_large(monkeypatch, tmp_path):
    def apply():
        monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path / "cache"))
        for module, name in ((mapped, "LARGE_BYTES"), (rows, "KEPT_BYTES")):
            monkeypatch.setattr(module, name, 0)
        monkeypatch.setattr(mapped, "_PIECE_BYTES", 1000)
        monkeypatch.setattr(rows, "SPAN_BYTES", 500)

    return apply


def config(path, *overrides):
    model = "model=[flatten, dense: $outputs]"
    return tiny(f"data.source={{arrays: {path}}}", "data.transforms=[normalize]", model, *overrides)


@pytest.mark.parametrize(
    "key",
    [3, -1, np.s_[2:9], np.s_[::-3], [4, 0, 4], np.s_[2, 1], np.s_[:5, 1], np.s_[..., 0], np.s_[7:7]],
    ids=str,
)
@pytest.mark.parametrize("large", [False, True])
def test_rows_index_as_arrays_do(tmp_path, all_is_large, key, large):
    if large:
        all_is_large()
    np.save(tmp_path / "x.npy", VALUES)
    whole, chosen = left_on_disk(np.load(tmp_path / "x.npy", mmap_mode="r")), np.arange(49, 9, -2)
    np.testing.assert_array_equal(whole[key], VALUES[key], strict=True)
    twice = choose_rows(choose_rows(whole, chosen), np.arange(20) % 2 == 0)
    assert isinstance(twice, Rows)
    np.testing.assert_array_equal(twice[key], VALUES[chosen][::2][key], strict=True)


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("stream", ["false", "true"])
def test_a_large_file_stays_on_the_disk_and_trains_alike(tmp_path, all_is_large, saver, stream):
    path = tmp_path / "data.npz"
    SAVERS[saver](path, x=VALUES, y=LABELS)
    experiment = config(path, f"data.stream={stream}")
    expected = fit(config(path), tmp_path / "in memory").metrics
    checksum = load_dataset(experiment).splits["train"].checksum()
    all_is_large()
    train = load_dataset(experiment).splits["train"]
    assert isinstance(only(train.inputs), Rows)
    assert train.checksum() == checksum
    assert fit(experiment, tmp_path / "on disk").metrics == expected
    assert not list((tmp_path / "cache").glob("*"))


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [[], ["data.target=input", "model=[dense: $outputs]"]])
def test_no_stage_copies_a_whole_split(tmp_path, all_is_large, monkeypatch, overrides):
    x = np.random.default_rng(0).random((4000, 2048, 2), np.float32)
    np.savez(tmp_path / "data.npz", x=x, y=np.arange(4000) % 2)
    all_is_large()
    monkeypatch.setattr(mapped, "_PIECE_BYTES", 2**20)
    monkeypatch.setattr(rows, "SPAN_BYTES", 2**20)
    monkeypatch.setattr(feed, "WINDOW_BYTES", 2**20)
    monkeypatch.setattr(feed, "RESIDENT_HOST_BYTES", 2**21)
    experiment = config(tmp_path / "data.npz", "data.validation=0.5", "train.epochs=1", *overrides)
    tracemalloc.start()
    try:
        fit(experiment, tmp_path / "run")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_the_pages_of_a_large_file_are_handed_back(tmp_path, all_is_large):
    maps, path = Path("/proc/self/smaps"), tmp_path / "pages.npy"
    if not maps.exists():
        pytest.skip("only Linux tells which pages a process holds")
    np.save(path, np.ones((2000, 4000), np.uint8))
    all_is_large()
    file = np.load(path, mmap_mode="r")

    def held_kilobytes():
        return int(re.search(rf"{re.escape(str(path))}.*?Rss: +(\d+)", maps.read_text(), re.DOTALL)[1])

    assert left_on_disk(file)[np.arange(1999, 0, -20)].all()
    assert held_kilobytes() == 0
    assert file.all()
    assert held_kilobytes() > 0


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("kept", [10, 50], ids=["shorter", "as long"])
def test_a_file_that_is_saved_again_stops_the_run_or_has_no_effect(
    tmp_path, all_is_large, monkeypatch, saver, kept
):
    path, x = tmp_path / "data.npz", np.tile(VALUES, 50)
    SAVERS[saver](path, x=x, y=LABELS)
    os.utime(path, (0, 0))
    all_is_large()
    monkeypatch.setattr(feed, "WINDOW_BYTES", 1)
    experiment = config(path, "data.stream=true")
    expected, save = fit(experiment, tmp_path / "undisturbed").metrics, Saver.__init__

    def save_again(*arguments, **options):
        SAVERS[saver](path, x=-x[:kept], y=1 - LABELS[:kept])
        save(*arguments, **options)

    monkeypatch.setattr(Saver, "__init__", save_again)
    if saver in ("packed npz", "chunked hdf5"):
        assert fit(experiment, tmp_path / "run").metrics == expected
    else:
        with pytest.raises(RunError, match=r"data\.npz was changed while"):
            fit(experiment, tmp_path / "run")


@pytest.mark.parametrize("gap", [0, 100, 10_000])
def test_rows_of_a_users_file_come_in_any_order(tmp_path, all_is_large, monkeypatch, gap):
    all_is_large()
    monkeypatch.setattr(rows, "_GAP_BYTES", gap)
    monkeypatch.setattr(rows, "SPAN_BYTES", 5 * (gap + 48))
    np.savez(tmp_path / "data.npz", x=VALUES)
    x = left_on_disk(read_arrays(tmp_path / "data.npz", bool)[0]["x"][..., None])
    chosen = [49, 3, 3, 4, -50, 20, 22, 7, 48, 30, 31, 32]
    np.testing.assert_array_equal(x[chosen], VALUES[chosen, ..., None], strict=True)
    (tmp_path / "data.npz").write_bytes(b"")
    with pytest.raises(RunError, match="was changed"):
        x[chosen]


def test_a_damaged_large_file_is_named(tmp_path, all_is_large):
    all_is_large()
    path = tmp_path / "data.npz"
    np.savez(path, x=np.tile(VALUES, 20), y=LABELS)
    content = bytearray(path.read_bytes())
    content[10_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"data.npz: .*CRC"):
        load_dataset(config(path))
    with h5py.File(path, "w") as root:
        root.create_dataset("x", (10**9, 1000), "f4", chunks=True)
    with pytest.raises(InputError, match="no values were written"):
        load_dataset(config(path))


def test_no_room_to_unpack_says_what_to_do(tmp_path, all_is_large):
    all_is_large()
    np.savez_compressed(tmp_path / "data.npz", x=VALUES, y=LABELS)
    (tmp_path / "cache").touch()
    with pytest.raises(RunError, match="CLTRAIN_CACHE_DIR"):
        load_dataset(config(tmp_path / "data.npz"))
