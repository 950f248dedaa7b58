import errno
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from cltrain.experiment.config import load_experiment
from cltrain.sweep import study, worker
from tests.sweep.studies import FOLDER, stored, write_search
from tests.tiny import CONFIG

ARRAYS = CONFIG.replace("random: {shape: [6], classes: 3, samples: 100}", "arrays: data.npz")


def save_arrays(seed=0):
    x = np.random.default_rng(seed).normal(size=(100, 6)).astype("f4")
    np.savez("data.npz", x=x, y=(x[:, 0] > 0).astype(int))


def states(result):
    return [each["state"] for each in result["trials"]]


def during_epoch(monkeypatch, folder, number, action):
    epoch_done = worker.TrialRun.epoch_done

    def hooked(self, run):
        if (run.folder.name, len(run.record.history)) == (folder, number):
            monkeypatch.setattr(worker.TrialRun, "epoch_done", epoch_done)
            action()
        epoch_done(self, run)

    monkeypatch.setattr(worker.TrialRun, "epoch_done", hooked)


def test_the_best_config_trains_to_the_same_score_from_any_folder(cli, monkeypatch, tmp_path):
    save_arrays()
    config = write_search(
        "optimizer.lr: [1e-5, 0.03]", "model.dropout.rate: [0.1, 0.3]", trials=9, config=ARRAYS
    )
    result = cli.json("sweep", config, "sweep.prune=false")
    assert "only 4 combinations" in cli.err
    scores = [each["score"] for each in result["trials"]]
    assert scores == sorted(set(scores)) and len(scores) == 4
    assert result["best"]["parameters"]["optimizer.lr"] == 0.03
    table = cli.err[cli.err.index("\ntrial  state") :].splitlines()[2:6]
    assert [int(line.split()[0]) for line in table] == [each["trial"] for each in result["trials"]]

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert cli.json("fit", tmp_path / result["config"])["metrics"]["val_loss"] == scores[0]


@pytest.mark.slow
def test_hopeless_trials_are_pruned_and_a_metric_is_maximised(cli):
    save_arrays()
    config = write_search("optimizer.lr: {min: 1e-6, max: 0.1, log: true}", trials=8, config=ARRAYS)
    trials = cli.json("sweep", config, "train.monitor=val_accuracy", "train.epochs=6")["trials"]
    pruned = [each for each in trials if each["state"] == "pruned"]
    assert pruned and all(2 <= each["epochs"] < 6 for each in pruned)
    assert trials[0]["score"] == max(each["score"] for each in trials) > 0.8


def test_ranges_are_whole_only_where_the_option_is(cli):
    wide = "blocks: {wide: {params: {n: 1}, layers: [dense: 2 * $n]}}\n" + CONFIG.replace("silu", "wide")
    ranges = [f"{path}: {{min: 1, max: 9}}" for path in ("model.0.units", "model.2.n", "train.clip_norm")]
    best = cli.json("sweep", write_search(*ranges, trials=1, config=wide))["best"]
    assert list(map(type, best["parameters"].values())) == [int, int, float]


def test_a_component_is_chosen_before_its_options(cli):
    config = write_search("optimizer.lr: [0.5]", "optimizer: [{sgd: {momentum: 0.9}}]")
    optimizer = load_experiment(cli.json("sweep", config)["config"]).optimizer
    assert (optimizer.type_name, optimizer.momentum, optimizer.lr) == ("sgd", 0.9, 0.5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_trials_that_diverge_or_do_not_fit_end_only_themselves(cli):
    config = write_search("optimizer.lr: [0.01, 1e30]", "model.4: [dense: $outputs, dense: 7]", trials=4)
    result = cli.json("sweep", config)
    assert states(result) == ["complete", "failed", "failed", "failed"]
    assert "not finite" in cli.err and "expected the model's output" in cli.err
    assert (
        "every trial failed" in cli("sweep", write_search("optimizer.lr: [1e30]"), "--out", "b", status=1).err
    )
    assert not Path("b/best.yaml").exists()


def test_ctrl_c_hands_the_trial_back_and_the_search_goes_on_to_the_same_result(cli, monkeypatch):
    config = write_search()
    unbroken = cli.json("sweep", config, "--out", "unbroken")
    during_epoch(monkeypatch, "trial-2", 1, lambda: signal.raise_signal(signal.SIGINT))
    assert "1 complete, 1 waiting" in cli("sweep", config, status=130).out
    assert (FOLDER / "best.yaml").exists()
    resumed = cli.json("sweep", config)
    assert f"Resuming {FOLDER / 'trial-2'} after step 5" in cli.err
    assert [each | {"run": 0} for each in resumed["trials"]] == [
        each | {"run": 0} for each in unbroken["trials"]
    ]
    assert len(cli.json("sweep", config, "sweep.trials=4", "--device", "numpy")["trials"]) == 4
    assert cli.err.count("/4  ") == 1


def test_ctrl_c_is_heard_though_the_trial_then_fails(cli, monkeypatch):
    def interrupt_and_fail():
        signal.raise_signal(signal.SIGINT)
        raise ValueError

    during_epoch(monkeypatch, "trial-1", 1, interrupt_and_fail)
    assert "Trials: 1 failed." in cli("sweep", write_search(), status=130).out


def test_a_full_disk_stops_the_worker_and_costs_no_trial(cli, monkeypatch):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    during_epoch(monkeypatch, "trial-1", 1, fill)
    assert "No space left" in cli("sweep", write_search(trials=1), status=1).err
    assert states(cli.json("sweep", "tiny.yaml")) == ["complete"]


@pytest.mark.slow
def test_a_trial_that_keeps_killing_its_workers_is_given_up(cli, monkeypatch):
    class Killed(BaseException):
        pass

    def fit(trainer, experiment, *rest, real=worker.Trainer.fit):
        if experiment.optimizer.lr == 0.5:
            raise Killed
        return real(trainer, experiment, *rest)

    monkeypatch.setattr(worker.Trainer, "fit", fit)
    monkeypatch.setattr(study, "SILENCE_SECONDS", -1)
    config = write_search("optimizer.lr: [0.01, 0.5]")
    for _ in range(study.MAX_LOST_WORKERS):
        with pytest.raises(Killed):
            cli("sweep", config, "--json")
    result = cli.json("sweep", config)
    assert states(result) == ["complete", "failed"]
    assert "3 workers died" in result["trials"][1]["error"]


@pytest.mark.slow
def test_a_worker_that_wakes_up_leaves_its_trial_to_the_new_one(cli, monkeypatch):
    def take_over():
        monkeypatch.setattr(study, "SILENCE_SECONDS", -1)
        cli("sweep", "tiny.yaml")
        assert "starts afresh" in cli.err  # The sleeper still holds the run's folder.

    during_epoch(monkeypatch, "trial-1", 1, take_over)
    (only,) = cli.json("sweep", write_search(trials=1))["trials"]
    assert "went to another worker" in cli.err
    assert (only["state"], Path(only["run"]).name) == ("complete", "trial-1-2")


def test_a_study_that_is_older_than_an_option_goes_on(cli):
    cli("sweep", write_search(trials=1))
    identity = stored().user_attrs["cltrain"]
    assert "  padding: dynamic\n" in identity["config"]
    stored().set_user_attr(
        "cltrain", identity | {"config": identity["config"].replace("  padding: dynamic\n", "")}
    )
    assert len(cli.json("sweep", write_search(trials=2), "data.padding=fixed")["trials"]) == 2


def test_a_changed_config_is_not_mixed_in(cli, monkeypatch):
    save_arrays()
    config = write_search(trials=2, config=ARRAYS)
    edit = lambda: write_search(config=ARRAYS.replace("epochs: 3", "epochs: 4"))  # noqa: E731
    during_epoch(monkeypatch, "trial-1", 1, edit)
    assert [each["epochs"] for each in cli.json("sweep", config)["trials"]] == [3, 3]
    assert "train.epochs was 3, and is now 4" in cli("sweep", config, status=2).err
    write_search(config=ARRAYS)
    wider = "sweep.parameters.optimizer.lr={min: 1e-4, max: 1, log: true}"
    assert "optimizer.lr.max was 0.1, and is now 1" in cli("sweep", config, wider, status=2).err
    save_arrays(seed=1)
    assert "data has changed" in cli("sweep", config, status=2).err
    assert len(stored().trials) == 2


@pytest.mark.slow
def test_a_folder_keeps_to_one_study(cli):
    config = write_search(trials=1)
    cli("sweep", config)
    cli("sweep", config, "--storage", "sqlite:///shared.db", "--out", "shared")
    for words in (
        ["--storage", "sqlite:///shared.db"],
        ["--out", "shared"],
        ["name=other", "--out", FOLDER],
    ):
        assert "this is not that study" in cli("sweep", config, *words, status=2).err
    assert "holds no sweep" in cli("sweep", config, "--out", "runs", status=2).err
    shutil.copy(config, FOLDER / "study.db")
    assert "not a database" in cli("sweep", config, status=1).err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--storage", "nosuch://me:secret@localhost/db?password=secret"], 2, "nosuch://me@localhost/db"),
        (["--storage", "me:secret@localhost"], 2, "expected a URL"),
        (["--storage", "postgresql://me:secret/db"], 2, "expected a URL"),
        (["--storage", "nosuch://me:top@secret@localhost/db"], 2, "%40"),
        (["--storage", "sqlite://"], 2, "expected a file"),
        (["postgresql://me:secret@localhost/db"], 2, "Put --storage before it"),
        (["sweep.storage=postgresql://me:secret@localhost/db"], 2, "Put --storage before it"),
        (["optimizer.lr=0.1"], 2, "the sweep sets optimizer.lr"),
        (["--resume"], 2, "resumes by itself"),
        (["sweep=null"], 2, "expected a 'sweep' section"),
    ],
)
def test_mistakes_in_the_command(cli, words, status, message):
    assert message in cli("sweep", write_search(), *words, status=status).err
    assert "secret" not in cli.err + cli.out


def test_without_optuna(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    cli("check", write_search())
    assert "pip install optuna" in cli("sweep", "tiny.yaml", status=2).err


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("sweep.parameters.optimizer.learning_rate=[0.5,0.7]", "sets the same option"),
        ("optimizer.learning_rate=0.5", "the sweep sets optimizer.lr"),
    ],
)
def test_another_path_to_a_searched_option_is_refused(cli, word, message):
    assert message in cli("sweep", write_search(), word, status=2).err
