"""The errors and coverage of `init`'s forecasts on real series, beside the seasonal naive forecast.

python -m tests.benchmarks.forecasts FOLDER [NAME...] [--device auto] [--seeds 1] [--set KEY=VALUE]

FOLDER holds ETTh1.csv, airline-passengers.csv, pollution.csv and pollution_test.csv. The other series come
from statsmodels and vega_datasets, and are left out without them. Every score is of rows that follow all
those which the run trained and validated on.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

MONTH = 30 * 24


def etth1(folder):
    """The usual protocol: 12, 4 and 4 months, with all seven series standardised by the first 12."""
    table = pd.read_csv(folder / "ETTh1.csv", index_col="date")[: 20 * MONTH]
    table = (table - table[: 12 * MONTH].mean()) / table[: 12 * MONTH].std(ddof=0)
    return table.reset_index(), 16 * MONTH, list(table), 96, ["data.validation=0.25"]


def airline(folder):
    return pd.read_csv(folder / "airline-passengers.csv"), 120, ["Passengers"], 24, []


def oil_temperature(folder):
    """ETTh1 as it is, with the other six series as inputs."""
    return pd.read_csv(folder / "ETTh1.csv"), 20 * MONTH, ["OT"], 24, []


def pollution(folder):
    earlier, later = (pd.read_csv(folder / name) for name in ("pollution.csv", "pollution_test.csv"))
    return pd.concat([earlier, later]), len(earlier), ["pm25"], 24, []


def packaged(package, path, target, horizon, columns=None):
    def read(folder):
        if not (spec := importlib.util.find_spec(package)):
            return None
        table = pd.read_csv(Path(spec.origin).parent / path, usecols=columns)
        return table, int(0.75 * len(table)), [target], horizon, []

    return read


SERIES = {
    "etth1": etth1,
    "airline": airline,
    "oil_temperature": oil_temperature,
    "pollution": pollution,
    "co2": packaged("statsmodels", "datasets/co2/co2.csv", "co2", 26),
    "sunspots": packaged("statsmodels", "datasets/sunspots/sunspots.csv", "SUNACTIVITY", 5),
    "seattle": packaged("vega_datasets", "_data/seattle-weather.csv", "temp_max", 14),
    "employment": packaged(
        "vega_datasets", "_data/us-employment.csv", "retail_trade", 6, ["month", "retail_trade"]
    ),
}


def cltrain(folder, *words):
    command = [sys.executable, "-m", "cltrain", *map(str, words), "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SERIES))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    device = ["--device", options.device]
    for name in options.names:
        if not (found := SERIES[name](options.folder)):
            continue
        table, rows, targets, horizon, overrides = found
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(Path(folder, "all.csv"), index=False)
            table[:rows].to_csv(Path(folder, "past.csv"), index=False)
            cltrain(folder, "init", "past.csv", "--horizon", horizon, *(f"--target={x}" for x in targets))
            for seed in range(options.seeds):
                run = cltrain(folder, "fit", "past.yaml", f"seed={seed}", *overrides, *options.set, *device)
                result = cltrain(folder, "eval", run["run"], "--data", "all.csv", *device)
                own, naive = result["metrics"], result["baseline"]["metrics"]
                errors = ", ".join(f"{x} {own[x]:.4g} (naive {naive[x]:.4g})" for x in ("mse", "rmse", "mae"))
                print(
                    f"{name:16} {result['samples']:5} forecasts: {errors}, coverage {own['coverage']:.1%} "
                    f"(validation {run['best']['val_coverage']:.1%}); "
                    f"validation loss {run['best']['val_loss']:.4f} "
                    f"in epoch {run['best_epoch']} of {run['epochs']}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
