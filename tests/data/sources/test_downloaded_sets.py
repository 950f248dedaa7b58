"""MNIST and CIFAR, from small files in the official formats. Every address is a local server's."""

import gzip
import hashlib
import http.server
import io
import pickle
import socket
import tarfile
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from cltrain import progress
from cltrain.cli import output
from cltrain.data.sources import Cifar10, Cifar100, Mnist, cifar, download, mnist
from cltrain.errors import InputError, RunError
from cltrain.formats.pickles import read_plain_pickle
from tests.data.sources.test_fashion_mnist import assert_loads, write_files

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(2, -1)
TEN = Cifar10.layout.archive


def archive(layout, **changes):
    batch = {b"data": PLANES, f"{layout.prefix}labels".encode(): [2, 0], b"coarse_labels": [1, 1]}
    files = dict.fromkeys(layout.files, batch)
    files[layout.meta] = {f"{layout.prefix}label_names".encode(): [b"ant", b"bee", b"cat"]}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as members:
        for name, content in (files | changes).items():
            data, member = pickle.dumps(content, 2), tarfile.TarInfo(f"{layout.folder}/{name}")
            member.size = len(data)
            members.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    files = {file.name: file.read_bytes() for file in write_files(tmp_path / "served").iterdir()}
    files |= {kind.layout.archive: archive(kind.layout) for kind in (Cifar10, Cifar100)}
    state = SimpleNamespace(files=files, requests=[], cut_short=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(name := self.path.lstrip("/"))
            self.send_response(200)
            self.send_header("Content-Length", str(len(files[name])))
            self.send_header("Content-Encoding", "gzip")  # As some servers say of any .gz file.
            self.end_headers()
            self.wfile.write(files[name][: 100 if len(state.requests) <= state.cut_short else None])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for module, digest in ((mnist, "md5"), (cifar, "sha256")):
            sums = {
                name: f"{digest}:{hashlib.new(digest, files[name]).hexdigest()}" for name in module.CHECKSUMS
            }
            monkeypatch.setattr(module, "CHECKSUMS", sums)
            monkeypatch.setattr(module, "ADDRESS", f"http://127.0.0.1:{running.server_port}/")
            monkeypatch.setattr(module, "cache_folder", lambda name: tmp_path / "cache")
        monkeypatch.setattr(download, "RETRIES", 0)
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield state
        running.shutdown()


def assert_cifar(source, batches=5):
    description, splits = source.load(0)
    assert description.classes == ("ant", "bee", "cat")
    np.testing.assert_array_equal(splits["test"].inputs, IMAGES)
    assert splits["train"].targets.tolist() == [2, 0] * batches


def test_mnist_is_fetched_once_and_again_where_damaged(server, tmp_path):
    assert_loads(Mnist())
    assert_loads(Mnist())
    names = list(mnist.CHECKSUMS)
    (tmp_path / "cache" / names[2]).write_bytes(gzip.compress(b"rubbish"))
    assert_loads(Mnist())
    assert server.requests == [*names, names[2]]


@pytest.mark.parametrize(("kind", "batches"), [(Cifar10, 5), (Cifar100, 1)])
def test_cifar_is_fetched_once_and_again_if_damaged(server, tmp_path, kind, batches):
    assert_cifar(kind(), batches)
    assert_cifar(kind(), batches)
    [file] = (tmp_path / "cache").iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert_cifar(kind(), batches)
    assert server.requests == [file.name] * 2


def test_a_transfer_that_breaks_off_leaves_nothing_and_is_retried(server, tmp_path, monkeypatch):
    server.cut_short = 2
    with pytest.raises(RunError, match="broke off"):
        Cifar10().load(0)
    assert not list((tmp_path / "cache").iterdir())
    monkeypatch.setattr(download, "RETRIES", 1)
    assert_cifar(Cifar10())
    assert len(server.requests) == 3


def test_without_a_network_it_says_where_the_files_go(server, tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(cifar, "ADDRESS", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        with pytest.raises(RunError, match="cannot be reached") as failure:
            Cifar10().load(0)
        assert f"Put {TEN} in {tmp_path / 'cache'}" in str(failure.value)
        (tmp_path / "cache" / TEN).write_bytes(server.files[TEN])
        assert_cifar(Cifar10())


def test_progress_is_shown(server, monkeypatch, capsys):
    monkeypatch.setattr(output, "LINE_EVERY_SECONDS", 0)
    shown = progress.display.set(output.show_progress)
    try:
        Cifar10().load(0)
    finally:
        progress.display.reset(shown)
    assert capsys.readouterr().err.endswith(f"Downloading {TEN}: 100%\n")


def test_a_path_may_be_the_archive_or_any_folder_of_it(server, tmp_path):
    (tmp_path / TEN).write_bytes(server.files[TEN])
    with tarfile.open(tmp_path / TEN) as members:
        members.extractall(tmp_path / "unpacked", filter="data")
    for path in (TEN, "", "unpacked", "unpacked/cifar-10-batches-py"):
        assert_cifar(Cifar10(path=tmp_path / path))
    with pytest.raises(InputError, match="found neither"):
        Cifar10(path=tmp_path / "served").load(0)
    assert server.requests == []


class Prints:
    def __reduce__(self):
        return print, ("it ran",)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({b"data": Prints()}, "asks for .*print, but only arrays and plain values"),
        ({b"data": np.array([None])}, "type object"),
        ({b"data": PLANES}, "lacks 'labels'"),
        ({b"data": PLANES, b"labels": [0]}, "for 1 labels"),
        ({b"data": PLANES, b"labels": [0, 3]}, "not from 0 to 2"),
    ],
)
def test_a_faulty_batch_is_refused(tmp_path, capsys, batch, message):
    (tmp_path / TEN).write_bytes(archive(Cifar10.layout, test_batch=batch))
    with pytest.raises(InputError, match=message):
        Cifar10(path=tmp_path).load(0)
    assert not capsys.readouterr().out


def test_pickles_of_python_2_and_of_every_protocol():
    python2 = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01K\x02\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\x07\xfftbs."
    )
    array = np.array([[7, 255]], ">i4")
    for content in (python2, *(pickle.dumps({"data": array}, protocol) for protocol in range(2, 6))):
        assert read_plain_pickle(io.BytesIO(content))["data"].tolist() == [[7, 255]]
