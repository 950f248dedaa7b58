import os
from pathlib import Path

import numpy as np
import pytest

from cltrain.data.images import decode
from cltrain.data.sources import ImageFolder
from tests.photos import class_folders, photo, save


@pytest.fixture
def load(tmp_path, monkeypatch, image_cache):
    """Gives the images, and the files that were decoded for them."""
    root, read, decoded = class_folders(tmp_path / "photos", count=3), decode.read_image, []
    monkeypatch.setattr(decode, "read_image", lambda path, *rest: decoded.append(path) or read(path, *rest))

    def load(size=8):
        decoded.clear()
        images = ImageFolder(path=root, size=size, skip_broken=True).load(0)[1]["train"].inputs
        assert isinstance(images, np.memmap)
        return np.array(images), sorted(Path(path).relative_to(root).as_posix() for path in decoded)

    return load


def test_each_file_is_decoded_once_for_each_size(load):
    first, decoded = load()
    assert len(decoded) == len(load(4)[1]) == 6
    again, decoded = load()
    assert decoded == [] and (again == first).all()


def test_changed_added_and_removed_files_are_noticed(load, tmp_path):
    root = tmp_path / "photos"
    changed = save(root / "red/9.bmp", np.full((8, 8, 3), 1, np.uint8))
    first, before = load()[0], changed.stat()
    save(changed, np.full((8, 8, 3), 2, np.uint8))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "green/0.png").unlink()
    photo(root / "red/8.png")
    images, decoded = load()
    assert decoded == ["red/8.png", "red/9.bmp"]
    assert (images[:5] == first[1:6]).all() and (images[6] == 2).all()
    changed.unlink()
    assert len(load()[0]) == 6


@pytest.mark.parametrize(
    ("damage", "redone"),
    [
        (lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:], 1),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), 6),
        (lambda data: data[:-5], 6),
        (lambda data: data[: len(data) // 2], 6),
        (lambda data: b"", 6),
    ],
)
def test_a_damaged_cache_is_rebuilt(load, image_cache, damage, redone):
    first = load()[0]
    [file] = image_cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    images, decoded = load()
    assert (images == first).all() and len(decoded) == redone and load()[1] == []


def test_a_skipped_file_does_not_rewrite_the_cache_until_it_is_mended(load, tmp_path, image_cache):
    (tmp_path / "photos/red/1.png").write_bytes(b"")
    assert len(load()[0]) == 5
    [file] = image_cache.iterdir()
    written = file.stat().st_ino
    assert load()[1] == ["red/1.png"] and file.stat().st_ino == written
    photo(tmp_path / "photos/red/1.png")
    assert len(load()[0]) == 6
