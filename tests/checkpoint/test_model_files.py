"""A model file is data: loading it and predicting with it touch nothing else."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import cltrain
from cltrain.errors import InputError
from tests.photos import class_folders
from tests.tiny import write_tiny

BIAS = "weights/dense_2/bias"
WATCHED = """\
import sys
from cltrain.cli import main
def watch(event, arguments):
    is_of_data = event.startswith(("open", "os.")) and "learned-from" in str(arguments)
    if is_of_data or event == "pickle.find_class":
        print("TOUCHED", event, arguments)
sys.addaudithook(watch)
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return cltrain.fit(write_tiny(folder), ["train.epochs=1"], out=folder / "run").run


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copy(run / "best.h5", tmp_path / "copy.h5")


def virtual(file):
    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "bias", (3,))
    file.create_virtual_dataset(BIAS, layout)


def needs_a_plug_in(file):
    file.create_dataset(BIAS, (3,), "f4", compression=32001, allow_unknown_filter=True)


@pytest.mark.parametrize(
    ("put", "message"),
    [
        (h5py.ExternalLink("other.h5", "/bias"), "is a link"),
        (h5py.SoftLink(f"/{BIAS}"), "is a link"),
        (lambda file: file.update({BIAS: file["weights"]}), "is a link to another part"),
        (lambda file: file.create_dataset(BIAS, (3,), "f4", external="other.bin"), "in another file"),
        (virtual, "in another file"),
        (needs_a_plug_in, "needs a plug-in"),
        (np.void(b"\x80\x04N."), "neither numbers nor a text"),
        (np.dtype("f4"), "neither numbers nor a text"),
        (h5py.Empty("f4"), "neither numbers nor a text"),
        (lambda file: file.update({BIAS: file.ref}), "neither numbers nor a text"),
    ],
)
def test_what_is_more_than_data_is_refused(copy, put, message):
    with h5py.File(copy, "r+") as file:
        del file[BIAS]
        put(file) if callable(put) else file.update({BIAS: put})
    with pytest.raises(InputError, match=rf"copy\.h5: '{BIAS}' .*{message}"):
        cltrain.load(copy, device="numpy")


def test_its_config_cannot_extend_a_file(copy):
    with h5py.File(copy, "r+") as file:
        file["config"] = f"extends: '{write_tiny(copy.parent)}'\n{file.pop('config')[()].decode()}"
    with pytest.raises(InputError, match="Only a config file can extend"):
        cltrain.load(copy, device="numpy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ignored": "7"}, "not among"),
        ({"classes": []}, "neither classes"),
        ({"task": "regression"}, "statistics"),
    ],
)
def test_facts_that_disagree_are_refused(copy, change, message):
    with h5py.File(copy, "r+") as file:
        data = json.loads(file.pop("data")[()])
        data["targets"]["output"] |= change
        file["data"] = json.dumps(data)
    with pytest.raises(InputError, match=rf"copy\.h5: .*{message}"):
        cltrain.load(copy, device="numpy")


def test_a_flipped_bit_is_named_by_its_array(copy):
    content = bytearray(copy.read_bytes())
    with h5py.File(copy) as file:
        content[file[BIAS].id.get_chunk_info(0).byte_offset] ^= 1
    copy.write_bytes(content)
    with pytest.raises(InputError, match=rf"copy\.h5: .*damaged.*'{BIAS}'"):
        cltrain.load(copy, device="numpy")


def test_a_damaged_heap_never_reaches_the_library(copy):
    content = bytearray(copy.read_bytes())
    content[content.index(b"GCOL") + 24] ^= 0x80
    copy.write_bytes(content)
    with pytest.raises(InputError, match="sizes of its texts"):
        cltrain.load(copy, device="numpy")


@pytest.mark.parametrize("kind", ["images", "table"])
def test_predict_opens_no_path_of_the_config_as_eval_does(cli, kind):
    def watched(*words):
        command = [sys.executable, "-c", WATCHED, *words, "--device", "numpy"]
        return subprocess.check_output(command, cwd=Path(cltrain.__file__).parents[1], text=True)

    if kind == "images":
        new = shutil.copy(class_folders(Path("learned-from")) / "red" / "0.png", "new.png")
        cli.fit("{image_folder: learned-from}", "train.epochs=1")
    else:
        Path("learned-from.csv").write_text("x,y\n" + "1.5,a\n2.5,b\n" * 10)
        new = shutil.copy("learned-from.csv", "new.csv")
        cli.fit("{table: {path: learned-from.csv, target: y}}", "train.epochs=1", model="[dense: $outputs]")
    assert "TOUCHED" not in watched("predict", Path("run").absolute(), Path(new).absolute())
    if kind == "table":
        assert "TOUCHED" in watched("eval", Path("run").absolute())
