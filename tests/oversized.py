"""Small files that ask for too much. Each case writes into the working folder, and gives a command."""

import bz2
import gzip
import io
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import openpyxl

from cltrain.cli import main
from cltrain.data.sources import mnist
from tests.photos import class_folders

DATA = "data: {source: {random: {shape: [4], samples: 40}}}\n"
MODEL = "model: [flatten, dense: $outputs]\n"
CASES = {}
"""By name: the function that writes the files, and a part of the refusal."""


def case(message):
    def register(write):
        CASES[write.__name__] = write, message
        return write

    return register


def config(text):
    Path("a.yaml").write_text(text)
    return "check", "a.yaml"


def source(text):
    return config(f"data: {{source: {text}}}\n{MODEL}")


def chain(count, layers, first="[relu]"):
    blocks = "".join(f"  b{n + 1}: {layers.replace('@', f'b{n}')}\n" for n in range(count))
    return f"{DATA}blocks:\n  b0: {first}\n{blocks}model: [b{count}]\n"


def aliases(count, first, each):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {each.replace('@', f'*a{n}')}\n" for n in range(count)
    )


def passing_on(value):
    first = "{params: {p: 1}, layers: [reshape: $p]}"
    return chain(30, f"{{params: {{p: 1}}, layers: [@: {{p: {value}}}]}}", first)


_CONFIGS = {
    "long_config": ("#" * 2**21, "over 1 MiB"),
    "many_values": ("a: [" + "1," * 400_000 + "]", "over 20,000 values"),
    "deep_values": ("a: " + "[" * 100_000, "nested more than 100"),
    "doubling_aliases": (aliases(60, "[1]", "[@, @]"), "counting aliases"),
    "aliases_of_long_text": (aliases(12, "x" * 200_000, "[@, @]"), "counting aliases"),
    "deep_aliases": (aliases(20, "[1]", "[" * 90 + "@" + "]" * 90), "nested more than 100"),
    "many_unknown_keys": ("".join(f"key{n}: 1\n" for n in range(5000)), "more mistakes"),
    "huge_repeat": (DATA + "model: [relu: {repeat: 1000000000}]", "over 10,000 layers"),
    "doubling_blocks": (chain(30, "[@, @]"), "over 10,000 layers"),
    "deep_blocks": (chain(40, "[@]"), "nested more than 32"),
    "block_cycle": (chain(2, "[@]", "[b2]"), "cannot use itself: b2 > b1 > b0 > b2"),
    "repeated_mistakes": (chain(1, "[@: {repeat: 9000}]", "[" + "rleu," * 999 + "]"), "unknown layer"),
    "doubling_params": (passing_on("[$p, $p, $p]"), "over 200,000 values"),
    "deep_params": (passing_on("[" * 80 + "$p" + "]" * 80), "nested more than 100"),
    "long_expression": (DATA + "model: [dense: " + "1+" * 100_000 + "1]", "cannot evaluate"),
    "huge_layer": (DATA + "model: [dense: 1000000000000]", "a layer may have"),
    "huge_model": (DATA + "model: [dense: {units: 40000, repeat: 9}]", "with it the model has over"),
    "huge_output": (DATA + "model: [reshape: [2, 2, 1], upsample: 100000]", "values for each sample"),
    "huge_noise": ("data: {source: {random: {shape: [99999, 99999]}}}\n" + MODEL, "would draw over"),
    "extends_itself": ("extends: a.yaml", "extend each other"),
}
CASES |= {name: (lambda text=text: config(text), message) for name, (text, message) in _CONFIGS.items()}


@case("more than 32 files extend")
def long_extends():
    for number in range(40):
        Path(f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    return "check", "0.yaml"


def png_of(side):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


def photos_with(side):
    (class_folders(Path("photos")) / "red" / "huge.png").write_bytes(png_of(side))
    return source("{image_folder: photos}")


CASES["large_image"] = lambda: photos_with(17_000), "huge.png: it has over 268,435,456 pixels"
CASES["huge_image"] = lambda: photos_with(900_000), "huge.png: it has over 268,435,456 pixels"


def empty_npy(descr="<f4", by_columns=False):
    file = io.BytesIO()
    header = {"descr": descr, "fortran_order": by_columns, "shape": (10**9, 4)}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def npz_of(content, name="x.npy", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("a.npz", "w", method) as archive:
        archive.writestr(name, content)
    return source("{arrays: a.npz}")


CASES["npz_numbers"] = lambda: npz_of(empty_npy()), "does not hold the shape"
CASES["npz_by_columns"] = lambda: npz_of(empty_npy(by_columns=True)), "does not hold the shape"
CASES["npz_text"] = lambda: npz_of(empty_npy("<U9")), "does not hold the shape"
CASES["npz_bare_name"] = lambda: npz_of(empty_npy(), "x"), "does not hold the shape"
CASES["npz_bzip2"] = lambda: npz_of(empty_npy(), method=zipfile.ZIP_BZIP2), "another method"


def before_zeros(start, compress=gzip.compress, mebibytes=100):
    return compress(start) + compress(bytes(2**20)) * mebibytes


def idx_of(images, mebibytes=100):
    for name in mnist.CHECKSUMS:
        Path(name).write_bytes(before_zeros(struct.pack(">4I", 0x803, images, 28, 28), mebibytes=mebibytes))
    return source("{mnist: .}")


CASES["idx_declared"] = lambda: idx_of(10**9, 1), "for the shape (1000000000, 28, 28), found 1,048,576"
CASES["idx_undeclared"] = lambda: idx_of(10), "its content would take"


def tar_header(size, kind=tarfile.REGTYPE, **extended):
    member = tarfile.TarInfo("data_batch_1" if size or extended else "other")
    member.size, member.type, member.pax_headers = size, kind, extended
    return member.tobuf(tarfile.PAX_FORMAT)


def cifar_of(start, compress=gzip.compress, mebibytes=100):
    Path("a.tar.gz").write_bytes(before_zeros(start, compress, mebibytes))
    return source("{cifar10: a.tar.gz}")


_SPARSE = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(2**40)}
CASES["cifar_member"] = lambda: cifar_of(tar_header(2**32), mebibytes=1), "its files would take 4,096 MiB"
CASES["cifar_bzip2"] = lambda: cifar_of(tar_header(2**32), bz2.compress), "the archive is damaged"
CASES["cifar_sparse"] = (
    lambda: cifar_of(tar_header(0, **_SPARSE), mebibytes=1),
    "its files would take 1,048,576 MiB",
)
CASES["cifar_header"] = lambda: cifar_of(tar_header(2**32, tarfile.XHDTYPE)), "its content would take"
CASES["cifar_padding"] = lambda: cifar_of(tar_header(0)), "its content would take"
CASES["cifar_many_files"] = lambda: cifar_of(tar_header(0) * 5000, mebibytes=1), "over 1,000 files"


def sparse(file, name, dtype="f4"):
    file.create_dataset(name, (10**10, 4), dtype, chunks=(8, 4))[0] = np.ones(4).astype(dtype)


def hdf5_of(dtype):
    with h5py.File("a.h5", "w") as file:
        sparse(file, "x", dtype)
    return source("{arrays: a.h5}")


CASES["hdf5_numbers"] = lambda: hdf5_of("f4"), "bytes are stored"
CASES["hdf5_text"] = lambda: hdf5_of("S9"), "bytes are stored"


def workbook_with(rows):
    book, plain = openpyxl.Workbook(), io.BytesIO()
    for row in (["x", "y"], [1, "a"], [2, "b"]):
        book.active.append(row)
    book.save(plain)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", rows.encode() + b"</sheetData>"))
    return source("{table: {path: a.xlsx, target: y}}")


_FAR_RIGHT = "".join(f'<row r="{n}"><c r="XFD{n}"><v>1</v></c></row>' for n in range(4, 2000))
CASES["xlsx_packed"] = lambda: workbook_with(" " * 70_000_000), "bytes are stored"
CASES["xlsx_far_row"] = (
    lambda: workbook_with('<row><c r="A9999999"><v>1</v></c></row>'),
    "over 1,048,576 rows",
)
CASES["xlsx_far_columns"] = lambda: workbook_with(_FAR_RIGHT), "over 2,000,000 cells"


@case("bytes are stored")
def netcl_model():
    with Path("a.netcl").open("wb") as file:
        np.savez_compressed(file, np.zeros(70_000_000, np.uint8), __netcl_meta__="{}")
    return "export", "a.netcl"


def trained():
    config(DATA + MODEL)
    assert main(["fit", "a.yaml", "train.epochs=1", "--device", "numpy", "--out", "run"]) == 0
    np.save("x.npy", np.ones((2, 4)))
    return "predict", "run/best.h5", "x.npy", "--device", "numpy"


@case("x.npy: expected an array of numbers")
def npy_input():
    command = trained()
    Path("x.npy").write_bytes(empty_npy())
    return command


@case("bytes are stored")
def checkpoint_array():
    command = trained()
    with h5py.File("run/best.h5", "r+") as file:
        sparse(file, "weights/extra")
    return command


@case("bytes are stored")
def checkpoint_of_many_arrays():
    command = trained()
    with h5py.File("run/best.h5", "r+") as file:
        for number in range(200):
            file.create_dataset(f"weights/{number}", (2**23,), "f4")
    return command


@case("over 10,000 layers")
def checkpoint_config():
    command = trained()
    with h5py.File("run/best.h5", "r+") as file:
        del file["config"]
        file["config"] = _CONFIGS["huge_repeat"][0]
    return command
