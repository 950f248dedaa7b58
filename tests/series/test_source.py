"""From tables of series to windows."""

import numpy as np
import pytest

from cltrain.data.feeding.epochs import shuffled_epochs
from cltrain.data.feeding.feed import Feed
from cltrain.data.series.clock import find_clock
from cltrain.data.tables.dates import readings
from cltrain.data.windows import Windows
from cltrain.engine import full, jit
from cltrain.errors import CltrainError
from tests.series.tables import SALES, dataset, days, sales

pytestmark = pytest.mark.usefixtures("cli")
PLAIN = "time: day, target: y, horizon: 2, window: 3, season: 1"


def bits(split):
    return split.inputs["input"][:].tobytes(), split.targets["output"][:].tobytes()


def counting(count=40):
    return [{"day": day, "y": step} for step, day in enumerate(days(count))]


def raw(data, name):
    """The first target's windows in its own units, and what follows them."""
    about, split = data.schema.targets["output"].forecast, data.splits[name]
    past = split.inputs["input"][:][..., 0] * about.scale[0] + about.offset[0]
    return past.round(3), split.targets["output"][:][..., 0]


def test_windows_precede_their_targets_and_the_splits_share_no_target():
    data = dataset(counting(), f"{PLAIN}, test: 0.2")
    expected = {"train": range(3, 24), "validation": range(24, 31), "test": range(32, 39)}
    for name, origins in expected.items():
        past, future = raw(data, name)
        steps = np.array(origins)[:, None] + np.arange(-3.0, 2)
        steps[steps >= {"train": 24}.get(name, 99)] = np.nan
        np.testing.assert_array_equal(np.hstack([past, future]), steps)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gaps", ["unknown", "zero"])
def test_nothing_of_the_future_reaches_an_input_or_a_statistic(seed, gaps):
    random, options = np.random.default_rng(seed), f"{SALES.replace(', window: 14', '')}, gaps: {gaps}"
    rows = [row for row in sales(seed=seed) if random.random() > 0.05]
    for row in rows:
        row |= {name: "" for name in ("sales", "heat", "weather") if random.random() < 0.1}
    before = dataset(rows, options)
    cut = np.datetime64(int(before.schema.features["input"].layout.cuts[0]), "s").astype("M8[D]")

    def changed(since, **more):
        def new(row):
            return {"sales": row["sales"] and -7e5 * random.random(), "heat": 900, "weather": "hail", **more}

        return dataset([row | new(row) if row["day"] >= str(since) else row for row in rows], options)

    after = changed(cut, promo=5)
    assert after.schema.to_texts() == before.schema.to_texts()
    assert bits(after.splits["train"]) == bits(before.splits["train"])

    # Within the backtest, exactly the forecasts that start after a day see it.
    old, new = (x.splits["validation"] for x in (before, changed(cut + 6)))
    differs = (old.inputs["input"][:] != new.inputs["input"][:]).any((1, 2))
    starts = old.inputs["input"].starts
    for series in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts) > 10) + 1):
        assert not differs[series[:7]].any()
        assert differs[series[9:]].all()


def test_the_order_of_rows_changes_nothing():
    rows = sales(stores=["one"])
    mixed = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]
    assert bits(dataset(mixed).splits["train"]) == bits(dataset(rows).splits["train"])


@pytest.mark.parametrize(("gaps", "past", "future"), [("unknown", 9, np.nan), ("zero", 0, 0)])
def test_a_missing_row_is_a_gap_and_no_shorter_step(gaps, past, future):
    windows, targets = raw(dataset(counting()[:10] + counting()[11:], f"{PLAIN}, gaps: {gaps}"), "train")
    np.testing.assert_array_equal(targets[6], [9, future])
    np.testing.assert_array_equal(windows[9], [9, past, 11])


def test_repeated_times_are_named(caplog):
    rows = counting()
    assert bits(dataset([*rows, rows[4]], PLAIN).splits["train"]) == bits(
        dataset(rows, PLAIN).splits["train"]
    )
    assert "'2023-01-06' is repeated" in caplog.text
    with pytest.raises(CltrainError, match=r"sales.csv:42: the time '2023-01-06' is also on line 6.*'id'"):
        dataset([*rows, rows[4] | {"y": 0}], PLAIN)


@pytest.mark.parametrize(
    ("day", "message"),
    [
        ("2023-01-09 11:00", "expected a step every day, found"),
        ("2923-01-09", "nearly all steps are missing"),
    ],
)
def test_a_stray_time_is_named(day, message):
    with pytest.raises(CltrainError, match=rf"sales.csv:42: .*{message}"):
        dataset([*counting(), {"day": day, "y": 1}], PLAIN)


@pytest.mark.parametrize(
    ("history", "following", "season"),
    [
        ("2023-10,2023-11,2023-12", "2024-01,2024-02", 12),
        ("2023-10-31,2023-11-30,2023-12-31", "2024-01-31,2024-02-29", 12),
        ("2023-01-15,2023-04-15,2023-10-15", "2024-01-15,2024-04-15", 4),
        ("2020-01-01,2021-01-01,2022-01-01", "2023-01-01,2024-01-01", None),
        ("2024-01-07,2024-01-14,2024-01-28", "2024-02-04,2024-02-11", 52),
        (",".join(x for x in days(19) if np.is_busday(x) and x != "2023-01-16"), "2023-01-23,2023-01-24", 5),
        ("2024-01-01 23:15,2024-01-01 23:30,2024-01-01 23:45", "2024-01-02 00:00,2024-01-02 00:15", 96),
        (
            "2024-01-01T00:00:02,2024-01-01T00:59:58,2024-01-01T02:00:00",
            "2024-01-01T03:00:00,2024-01-01T04:00:00",
            24,
        ),
    ],
)
def test_frequencies(history, following, season):
    times = readings(history.split(","))["ymd"]
    clock = find_clock(times[:-1], times[1:], True)
    assert clock.written(
        clock.after(times[[-1, -1]], np.array([1, 2])), history.split(",")[-1]
    ) == following.split(",")
    assert next(iter(clock.seasons()), None) == season


def test_the_season_of_numbered_steps_is_found():
    noise = np.random.default_rng(0).normal(0, 0.05, 300)
    rows = [{"t": step, "y": np.sin(step * 2 * np.pi / 17) + noise[step]} for step in range(300)]
    assert dataset(rows, "time: t, target: y, horizon: 3").schema.targets["output"].forecast.season == 17


def test_a_device_holds_each_step_once_and_gathers_the_same_windows(device):
    split = dataset(sales()).splits["train"]
    epochs, state = shuffled_epochs(len(split), 16, 0, True), device.state()
    feed = Feed(state, "train", split, epochs)
    assert state.nbytes < split.inputs["input"].nbytes / 5

    def second_batch(tensors):
        batch = feed.batch(tensors, full((), 1, "int32"), {})
        return {"x": batch.inputs["input"], "y": batch.targets["output"]}

    jit(second_batch, state)()
    np.testing.assert_array_equal(state["x"], split.inputs["input"][epochs.order(0)[16:32]])
    np.testing.assert_array_equal(state["y"], split.targets["output"][epochs.order(0)[16:32]])


def test_windows_have_equal_digests_exactly_if_they_are_equal():
    windows = Windows(np.random.default_rng(0).integers(0, 2, (300, 2)) * 1.0, np.arange(297), 4)
    rows, digests = windows[:].reshape(297, -1), windows.digests()
    np.testing.assert_array_equal(digests[:, None] == digests, (rows[:, None] == rows).all(2))
