"""What `fit` says of a model, and what it leaves in the run's folder."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pytest

import cltrain
from cltrain.engine import equal, full, jit, sqrt, where
from cltrain.inference.evaluator import Totals
from cltrain.training.plan import plan_run
from tests.tiny import tiny, write_tiny


@pytest.mark.parametrize(("offset", "size"), [(1.7e9, 10), (0, 1e-24), (5e20, 1e18)])
def test_targets_that_float32_cannot_hold_are_learned_and_scored_rightly(user, offset, size):
    table = user.noise(300, 2)
    y = offset + size * (table["x0"] + table["x1"] + user.random.normal(0, 0.3, 300))
    user.write(**table, y=y)
    user.init()
    assert 0.85 < user.fit()["best"]["val_r2"] < 0.99 and "mae 0.0000 " not in user.err
    predicted = np.array([float(row["y"]) for row in user.rows("predict run t.csv")])
    scores = user.json("eval run --data t.csv")["metrics"]
    assert scores["mae"] == pytest.approx(abs(predicted - y).mean(), rel=1e-3)
    assert scores["rmse"] / size == pytest.approx(0.3, rel=0.3)
    session = onnxruntime.InferenceSession(cltrain.load("run").export())
    [exported] = session.run(None, {name: x.astype("f4") for name, x in table.items()})
    assert abs(exported[:, 0] - predicted).max() < 1e-3 * size


@pytest.mark.parametrize("kind", ["number", "class"])
@pytest.mark.parametrize("strength", [0, 3])
def test_fit_ends_with_the_saved_scores_the_baseline_and_a_verdict(user, kind, strength):
    table = user.noise(400, 3)
    y = strength * table["x0"] + user.random.normal(size=400)
    user.write(**table, y=y if kind == "number" else np.where(y > 0, "up", "down"))
    user.init()
    result, metric = user.fit(), "r2" if kind == "number" else "auc"
    assert ("does not beat the baseline" in user.err) == (strength == 0)
    assert f"{result['best'][f'val_{metric}']:.4f}" in user.err.rpartition("Its report")[2]
    assert result["constant"]["metrics"][f"val_{metric}"] == pytest.approx(0.5 * (kind == "class"), abs=0.06)
    assert (result["baseline"]["metrics"][f"val_{metric}"] > 0.85) == (strength > 0)
    assert result["constant"]["name"].startswith("always predicts") and result["warnings"] == []
    assert user.json("eval run")["metrics"][metric] == pytest.approx(result["best"][f"val_{metric}"])


def test_the_verdict_names_no_constant_unless_one_was_scored(cli):
    random = np.random.default_rng(0)
    np.savez("noise.npz", x=random.normal(size=(40, 3)), y=random.normal(size=40))
    Path("c.yaml").write_text("data: {source: {arrays: noise.npz}}\nmodel: [dense: $outputs]\n")
    said = cli("fit", "c.yaml", "train.epochs=1", "--device", "numpy").out
    assert "does not beat the baseline by more than chance" in said


def test_fit_warns_of_all_that_check_does(user):
    user.write(**user.noise(200, 2), y=["rare"] * 6 + ["common"] * 194)
    user.init()
    user("check c.yaml")
    warned = user.err
    assert "uneven" in warned and [f"warning: {x}" for x in user.fit()["warnings"]] == warned.splitlines()


def contents(folder):
    return {each: (each.read_bytes(), each.stat().st_mtime_ns) for each in Path(folder).glob("[!.]*")}


def test_resuming_a_finished_run_changes_no_file(user):
    write_tiny(".")
    user("fit tiny.yaml --out run")
    before = contents("run")
    assert "is finished" in user("fit tiny.yaml --out run --resume optimizer.lr=1e-5")
    assert contents("run") == before


def test_fp16_that_skips_every_step_is_no_success(user):
    write_tiny(".")
    said = user("fit tiny.yaml amp=fp16 train.max_steps=2 loss='{cross_entropy: {loss_weight: 1e4}}'", 1)
    assert "was skipped" in said and "fp16" in said and "learning rate" not in said


class RootOfSome(cltrain.Layer, name="root_of_some"):
    """Its slope is not finite where the input is below a limit, though its value is."""

    below: float

    def build(self, scope, x):
        return where(x < self.below, 0, sqrt(x - self.below))


@pytest.mark.parametrize("below", [-2.2, 5])
def test_a_step_whose_gradient_is_not_finite_is_skipped_and_counted(user, below):
    write_tiny(".")
    line = f"fit tiny.yaml --out run model='[dense: 4, root_of_some: {below}, dense: $outputs]'"
    if below > 0:
        said = user(f"{line} --debug", 1)
        assert "a gradient was not finite" in said and "the gradient of dense_1" in said
        assert "may be too high" not in said
        return
    result = user.json(line)
    assert (
        0 < result["skipped_steps"] < result["steps"] and f"Skipped {result['skipped_steps']} of" in user.err
    )
    with h5py.File("run/last.h5") as file:
        assert np.isfinite(file["weights/dense_1/kernel"]).all()


def test_counts_stay_exact_beyond_what_float32_holds(device):
    state = device.state()
    totals, state["step"] = Totals(state, "t/", plan_run(tiny()).pipeline.objective, 2**25), 0
    added = {"accuracy.count": full((), 3_000_001.0)}
    program = jit(lambda x: totals.added(x, added, equal(x["step"], 0)) | {"step": x["step"] + 1}, state)
    for _ in range(101):
        program()
    assert totals.sums()["accuracy.count"] == 101 * 3_000_001


@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
def test_a_project_that_is_copied_or_moved_reads_its_own_data(user, how, tmp_path, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    user.write(**user.noise(100, 2), y=list("ab") * 50)
    user.init()
    score = user.fit("train.epochs=2", "runs/a")["best"]["val_loss"]
    for name in ("m.h5", "m.safetensors", "m.onnx"):
        user(f"export runs/a -o {name}")
        assert str(tmp_path).encode() not in Path(name).read_bytes()
    monkeypatch.chdir(tmp_path)
    how("old", "new")
    if Path("old").exists():
        Path("old/t.csv").write_text("broken")
    assert user.json("eval new/runs/a")["metrics"]["loss"] == pytest.approx(score)
    assert str(tmp_path / "new/t.csv") in user.err
    assert user.json("eval new/m.h5")["metrics"]["loss"] == pytest.approx(score)
    assert user.json("fit new/runs/a/config.yaml --out new/runs/a --resume train.epochs=3")["epochs"] == 3


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_probabilities_allow_for_balanced_sampling(user, loss):
    table = user.noise(1500, 1)
    y = table["x0"] + user.random.normal(0, 1.5, 1500) > 1.5
    user.write(**table, y=np.where(y, "yes", "no"))
    user.init()
    user.fit(f"train.epochs=6 data.sampler=class_balanced loss={loss} train.monitor=loss")
    shares = [float(row["p_yes"]) for row in user.rows("predict run t.csv --probabilities")]
    assert np.mean(shares) == pytest.approx(y.mean(), abs=0.03)
