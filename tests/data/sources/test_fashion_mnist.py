import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest

from cltrain.data.sources import FashionMnist, FashionMnistSample, download, mnist
from cltrain.errors import InputError, RunError

NAMES = list(mnist.FASHION_CHECKSUMS)
INSTALLED = mnist.FASHION_SYSTEM_COPY
IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
LABELS = np.uint8([9, 0, 3, 3, 1])


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def write_files(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(NAMES, (IMAGES, LABELS, IMAGES[:2], LABELS[:2]), strict=True):
        (folder / name).write_bytes(gzip.compress(idx(array)))
    return folder


def assert_loads(source):
    _, splits = source.load(seed=0)
    np.testing.assert_array_equal(splits["train"].inputs, IMAGES[..., None])
    np.testing.assert_array_equal(splits["train"].targets, LABELS)
    assert len(splits["test"]) == 2


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands in for the real address in every test, with an empty cache and no system copy."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path.lstrip("/"))

        def log_error(self, *_):
            pass

    served = write_files(tmp_path / "served")
    checksums = {name: hashlib.sha256((served / name).read_bytes()).hexdigest() for name in NAMES}
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served)) as running:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(mnist, "FASHION_ADDRESS", f"http://127.0.0.1:{running.server_port}/")
        monkeypatch.setattr(mnist, "FASHION_CHECKSUMS", checksums)
        monkeypatch.setattr(mnist, "FASHION_SYSTEM_COPY", tmp_path / "system")
        monkeypatch.setattr(mnist, "cache_folder", lambda name: tmp_path / "cache")
        monkeypatch.setattr(download, "RETRIES", 0)
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield requests
        running.shutdown()


def test_the_sample():
    description, splits = FashionMnistSample().load(seed=0)
    assert splits["train"].inputs.shape == (6000, 28, 28, 1)
    assert splits["test"].inputs.shape == (1000, 28, 28, 1)
    first = [description.classes[label] for label in splits["test"].targets[:3]]
    assert first == ["Ankle boot", "Pullover", "Trouser"]


@pytest.mark.skipif(not INSTALLED.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_the_sample_is_the_start_of_the_whole_set():
    whole, sample = FashionMnist(path=INSTALLED).load(0)[1], FashionMnistSample().load(0)[1]
    assert (len(whole["train"]), len(whole["test"])) == (60000, 10000)
    for name, split in sample.items():
        np.testing.assert_array_equal(whole[name].inputs[: len(split)], split.inputs)
        np.testing.assert_array_equal(whole[name].targets[: len(split)], split.targets)


def test_downloads_once(server):
    assert_loads(FashionMnist())
    assert_loads(FashionMnist())
    assert server == NAMES


@pytest.mark.parametrize("place", ["cache", "system"])
def test_a_local_copy_needs_no_download(server, tmp_path, place):
    write_files(tmp_path / place)
    assert_loads(FashionMnist())
    assert server == []


def test_a_wrong_download_is_not_kept_and_the_next_try_goes_on(server, tmp_path):
    served = tmp_path / "served" / NAMES[1]
    content = served.read_bytes()
    served.write_text("<html>Log in to the network</html>")
    with pytest.raises(RunError, match="checksum is wrong"):
        FashionMnist().load(0)
    assert [file.name for file in (tmp_path / "cache").iterdir()] == NAMES[:1]
    served.write_bytes(content)
    assert_loads(FashionMnist())
    assert server.count(NAMES[0]) == 1


def test_a_failed_download_is_retried_and_says_where_the_files_go(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRIES", 1)
    (tmp_path / "served" / NAMES[0]).unlink()
    with pytest.raises(RunError, match="404") as failure:
        FashionMnist().load(0)
    assert str(tmp_path / "cache") in str(failure.value)
    assert server == [NAMES[0]] * 2


def test_unpacked_files(tmp_path):
    folder = write_files(tmp_path / "mine")
    for name, spelling in zip(NAMES, ["train-images.idx3-ubyte", NAMES[1][:-3], NAMES[2]], strict=False):
        content = gzip.decompress((folder / name).read_bytes())
        (folder / name).unlink()
        (folder / spelling).write_bytes(content)
    assert_loads(FashionMnist(path=folder))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (0, gzip.compress(idx(IMAGES))[:-20], "damaged"),
        (0, idx(IMAGES)[:-1], "expected 3,920 bytes"),
        (0, idx(IMAGES[:, :20]), "28 by 28"),
        (0, b"", "expected an IDX file"),
        (0, idx(LABELS), "expected an IDX file"),
        (1, idx(LABELS[:4]), "each of the 5 images"),
        (1, idx(LABELS + 1), "found 10 in row 0"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(tmp_path, file, content, message):
    (write_files(tmp_path / "mine") / NAMES[file]).write_bytes(content)
    with pytest.raises(InputError, match=f"{NAMES[file]}.*{message}"):
        FashionMnist(path=tmp_path / "mine").load(0)


def test_a_wrong_path_is_not_made_up_for_by_a_download(server, tmp_path):
    with pytest.raises(InputError, match="nothing there"):
        FashionMnist(path=tmp_path / "mine").load(0)
    (write_files(tmp_path / "mine") / NAMES[3]).unlink()
    with pytest.raises(InputError, match=f"lacks {NAMES[3]}"):
        FashionMnist(path=tmp_path / "mine").load(0)
    assert server == []
