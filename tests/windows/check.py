"""Uses the installed `cltrain` command as a user of Windows does. wine.sh runs it under Wine.

python tests/windows/check.py [CHECK ...]

It needs the extras `cpu` and `mpi`. For an administrator, it registers the driver as cltrain advises.
"""

import csv
import ctypes
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

PROGRAM = Path(sys.executable).with_name("cltrain.exe")
RANDOM = np.random.default_rng(0)
COLOURS = {"red": (200, 60, 60), "grün": (60, 200, 60)}


def cltrain(line, status=0):
    """`line` reaches the program as it is typed, since Windows' shells neither split nor expand it."""
    done = subprocess.run(f'"{PROGRAM}" {line}', capture_output=True, stdin=subprocess.DEVNULL, timeout=900)
    out, err = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    assert done.returncode == status and "Traceback" not in err, f"{line}: {done.returncode}\n{out}{err}"
    assert not [*Path().rglob("*.partial"), *Path(os.environ["CLTRAIN_CACHE_DIR"]).rglob("*.partial")]
    return out if "--json" in line else out + err


def result(line):
    return json.loads(cltrain(f"{line} --json"))


def write_photos(numbers):
    for name, colour in COLOURS.items():
        (folder := Path("my photos", name)).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            pixels = (colour + RANDOM.integers(-50, 50, (24, 24, 3))).astype("u1")
            Image.fromarray(pixels).save(folder / f"{number}.jpg")


def write_table():
    """As Excel saves it."""
    sizes, towns = RANDOM.uniform(20, 200, 200).round(1), RANDOM.choice(["Köln", "Oslo"], 200)
    with Path("flats.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = zip(sizes, towns, np.where(sizes > 110, "dear", "cheap"), strict=True)
        csv.writer(file).writerows([("size", "town", "price"), *rows])


def rows_of(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def fit_and_resume(config, options):
    """A run that is killed and resumed ends with the scores of one that was not."""
    unbroken = result(f"fit {config} {options} --device cpu --out unbroken")
    line = f'fit {config} {options} --device cpu --out "my run"'
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(f'"{PROGRAM}" {line} train.checkpoint_every=5', **quiet) as process:
        while process.poll() is None and not Path("my run/last.h5").exists():
            time.sleep(0.01)
        process.kill()
    time.sleep(2)  # The launcher's children end after it.
    assert len(rows_of("my run/metrics.csv")) < len(rows_of("unbroken/metrics.csv")), "it was killed too late"
    resumed = result(f"{line} train.checkpoint_every=null --resume")
    assert resumed["metrics"] == unbroken["metrics"] and resumed["best"]["val_accuracy"] > 0.9, resumed
    assert Path("my run/report.html").stat().st_size > 1000


def export():
    for _ in range(2):  # The second replaces the first.
        cltrain('export "my run" -o model.onnx')
    onnx.checker.check_model("model.onnx")
    cltrain('export "my run" -o model.h5')


def driver():
    said = subprocess.run([PROGRAM, "devices"], capture_output=True, text=True)
    if advice := re.search(r"reg add .*?/d\s+0", said.stdout + said.stderr, re.DOTALL):
        print("  an administrator sees no device, and follows the advice")
        subprocess.run(advice[0], check=True, capture_output=True)
    assert any("intel" in each["driver"].lower() for each in result("devices")["devices"])


def photos():
    write_photos(range(40))
    assert 'cltrain fit "my photos.yaml"' in cltrain('init "my photos" -o "my photos.yaml"')
    fit_and_resume('"my photos.yaml"', "train.epochs=20")
    for model in ('"my run"', "model.onnx", "model.h5"):
        if model == "model.onnx":
            export()
        cltrain(f'predict {model} "my photos\\grün\\1?.jpg" -o found.csv')
        assert [row["prediction"] for row in rows_of("found.csv")] == ["grün"] * 10
    write_photos(range(40, 44))  # The cache of decoded images is replaced.
    assert result('eval "my run" --data "my photos"')["samples"] == 88
    cltrain('check "my photos.yaml"')
    assert result("cache")["images"] > 0 == result("cache --clear")["images"]


def table():
    write_table()
    cltrain("init flats.csv --target price")
    fit_and_resume("flats.yaml", "train.epochs=20")
    export()
    for model in ('"my run"', "model.h5"):
        cltrain(f"predict {model} fla*.csv --keep town -o found.csv")
        pairs = [*zip(rows_of("found.csv"), rows_of("flats.csv"), strict=True)]
        assert all(ours["town"] == row["town"] for ours, row in pairs)
        assert np.mean([ours["prediction"] == row["price"] for ours, row in pairs]) > 0.9
    with Path("found.csv").open():  # As while Excel shows it.
        assert "cannot write" in cltrain('predict "my run" flats.csv -o found.csv', status=1)


def large_arrays():
    """They are read in place, or from a temporary copy."""
    x, y = np.zeros((1100, 2**16), "u1"), np.arange(1100) % 2
    x[:, 0], x[:, 1:9] = 200 * y, RANDOM.integers(9, size=(1100, 8))
    Path("c.yaml").write_text("data: {source: {arrays: a.npz}}\nmodel: [dense: $outputs]\ntrain: {epochs: 2}")
    for save in (np.savez, np.savez_compressed):
        save("a.npz", x=x, y=y)
        assert result("fit c.yaml --device numpy")["best"]["val_accuracy"] == 1


def corpus():
    words = RANDOM.choice(["the cat", "a dog", "née", "sleeps.\n"], 6000)
    Path("tale.txt").write_text(" ".join(words), "utf-8")
    cltrain("init tale.txt")
    cltrain('fit tale.yaml train.epochs=1 "model=[gpt: {width: 16, depth: 1}]" --device numpy --out run')
    assert result('generate run "the cat" --max-tokens 4 --device numpy')["tokens"]
    cltrain("export run -o folder")


def launcher():
    from cltrain.training.ranks.environment import MPI_PACKAGE
    from cltrain.training.ranks.launcher import launcher_command

    assert Path(launcher_command(2)[0]).parent == Path(sys.prefix, "Library", "bin")
    assert MPI_PACKAGE == "impi-rt"


def main():
    ctypes.windll.user32.GetDesktopWindow()  # Else Wine's desktop starts later, and keeps a pipe open.
    checks, failed = {each.__name__: each for each in (photos, table, large_arrays, corpus, launcher)}, []
    scratch = Path(tempfile.mkdtemp(prefix="cltrain é "))
    os.environ.update(CLTRAIN_CACHE_DIR=str(scratch / "cache"), HF_HUB_OFFLINE="1")
    for check in (driver, *(checks[name] for name in sys.argv[1:] or checks)):
        (folder := scratch / check.__name__).mkdir()
        try:
            with chdir(folder):
                check()
        except Exception:
            traceback.print_exc()
            failed.append(check.__name__)
        print(f"{check.__name__}: {'FAILED' if check.__name__ in failed else 'passed'}", flush=True)
    if failed:
        return f"What the checks wrote is in {scratch}."
    shutil.rmtree(scratch)


if __name__ == "__main__":
    sys.exit(main())
