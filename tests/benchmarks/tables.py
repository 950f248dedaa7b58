"""Runs `init`'s unedited configs beside LightGBM's defaults and a linear model, and compares test errors.

python -m tests.benchmarks.tables FOLDER [NAME ...] [--only peers|cltrain] [--device cpu] [--results FILE]

FOLDER holds NAME.csv and NAME_test.csv for each table, and targets.json, which maps each NAME to its target.
`init` writes NAME.yaml there, unless that exists. The error is the log loss, or the RMSE. The peers get the
columns that the config uses, and a date as its year, month, weekday and hour.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def cltrain(*words):
    done = subprocess.run([sys.executable, "-m", "cltrain", *map(str, words), "--json"], capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return json.loads(done.stdout)


def ours(config, test, device):
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        fit = cltrain("fit", config, "amp=off", "--out", run, "--device", device)
        seconds = time.perf_counter() - started
        metrics = cltrain("eval", run, "--data", test, "--as-is", "--device", device)["metrics"]
    error = "rmse" if "rmse" in metrics else "loss"
    return {
        "cltrain": metrics[error],
        "validation": fit["best"][f"val_{error}"],
        "epoch": f"{fit['best_epoch']}/{fit['epochs']}",
        "seconds": seconds,
    }


def peers(config, train, test, target):
    import lightgbm
    import pandas as pd
    from sklearn import compose, impute, linear_model, metrics, pipeline, preprocessing

    facts = cltrain("check", config)["data"]
    whole = pd.concat([pd.read_csv(each, dtype=str) for each in (train, test)], keys=["train", "test"])
    whole, columns = whole[whole[target].notna()], {}
    for column in facts["table"]["columns"]:
        cells = whole[name := column["name"]]
        if column["kind"] == "date":
            times = pd.to_datetime(cells).dt
            columns |= {f"{name} {x}": getattr(times, x) for x in ("year", "month", "day_of_week", "hour")}
        else:
            is_number = column["kind"] == "number"
            columns[name] = (
                pd.to_numeric(cells, "coerce") if is_number else cells.fillna("").astype("category")
            )
    x = pd.DataFrame(dict(zip(map(str, range(len(columns))), columns.values(), strict=True)))
    is_number = facts["task"] == "regression"
    y = whole[target].astype(float) if is_number else whole[target]
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(strategy="median", add_indicator=True), preprocessing.StandardScaler()
    )
    encoder = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [*x.select_dtypes("category")]),
        remainder=numbers,
    )
    models = {
        "lightgbm": (lightgbm.LGBMRegressor if is_number else lightgbm.LGBMClassifier)(verbose=-1, n_jobs=1),
        "linear": pipeline.make_pipeline(
            encoder, linear_model.Ridge() if is_number else linear_model.LogisticRegression(max_iter=1000)
        ),
    }
    found = {"rows": len(y["train"])}
    for name, model in models.items():
        model.fit(x.loc["train"], y["train"])
        found[name] = (
            metrics.root_mean_squared_error(y["test"], model.predict(x.loc["test"]))
            if is_number
            else metrics.log_loss(y["test"], model.predict_proba(x.loc["test"]), labels=model.classes_)
        )
    return found


def show(results):
    print("| table | rows | cltrain | LightGBM | linear | ratio to the better |\n|---|---|---|---|---|---|")
    ratios = []
    for name, each in results.items():
        if {"cltrain", "linear"} <= each.keys():
            ratios.append(each["cltrain"] / min(each["lightgbm"], each["linear"]))
            errors = " | ".join(f"{each[side]:,.5g}" for side in ("cltrain", "lightgbm", "linear"))
            print(f"| {name} | {each['rows']:,} | {errors} | {ratios[-1]:.3f} |")
    if ratios:
        print(f"Geometric mean of the ratios: {np.exp(np.log(ratios).mean()):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--only", choices=["peers", "cltrain"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="Tables at once. The seconds then mean nothing.")
    parser.add_argument("--results", type=Path, help="Earlier results to add to, such as the other side's.")
    given = parser.parse_args()
    targets = json.loads((given.folder / "targets.json").read_text())
    results = json.loads(given.results.read_text()) if given.results and given.results.exists() else {}

    def measure(name):
        config, train, test = (given.folder / f"{name}{end}" for end in (".yaml", ".csv", "_test.csv"))
        if not config.exists():
            cltrain("init", train, "--target", targets[name], "-o", config)
        found = {} if given.only == "cltrain" else peers(config, train, test, targets[name])
        found |= {} if given.only == "peers" else ours(config, test, given.device)
        print(json.dumps({name: found}), flush=True)
        results[name] = results.get(name, {}) | found

    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(measure, names := given.names or list(targets)))
    if given.results:
        given.results.write_text(json.dumps(results, indent=1))
    show({name: results[name] for name in names})


if __name__ == "__main__":
    main()
