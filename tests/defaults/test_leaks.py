"""Validation scores that hold on new data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cltrain.experiment.config import load_experiment
from cltrain.experiment.dataset import load_dataset
from tests.boxes import export, scenes, voc_text, write

MEMORISE = "train.epochs=25 train.monitor=loss optimizer.lr=0.02"


def names_by_split(*overrides):
    data = load_dataset(load_experiment("c.yaml", overrides))
    return [
        x.origins.names() for x in (data.division.to_fit(data.splits["train"]), data.splits["validation"])
    ]


def lines_by_split(*overrides):
    """The rows of the table, counted from 0."""
    return [np.array([int(x.split(":")[1]) - 2 for x in each]) for each in names_by_split(*overrides)]


def coin_flips(user, rows=200):
    return user.noise(rows, 12) | {"y": user.random.choice(["a", "b"], rows)}


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_rows_stay_on_one_side_of_a_stratified_split(user, seed):
    table = user.noise(100) | {"y": np.repeat(["a", "b"], [75, 25])}
    user.write(**{name: np.tile(column, 3) for name, column in table.items()})
    user.init()
    train, held_out = lines_by_split(f"seed={seed}")
    assert not set(train % 100) & set(held_out % 100)
    assert len(held_out) == 60 and (held_out % 100 >= 75).sum() == 15


def test_rows_that_repeat_by_chance_are_split_like_any(user):
    a, b = user.random.choice(["p", "q", "r"], (2, 400))
    user.write(a=a, b=b, y=np.where(a == b, "same", "other"))
    user.init()
    assert len(lines_by_split()[1]) == 80
    result = user.fit()
    assert result["best"]["val_accuracy"] == 1 and not result["warnings"]


def test_copies_of_texts_stay_on_one_side(user):
    texts = [" ".join(user.random.choice(["red", "big", "old", "cat", "dog", "runs"], 9)) for _ in range(90)]
    user.write(text=texts * 2, y=list("ab") * 90)
    user.init()
    train, held_out = lines_by_split()
    assert not set(train % 90) & set(held_out % 90)


def photos(user, count=30):
    for number in range(count):
        folder = Path("photos", "ab"[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(user.random.integers(256, size=(5, 5, 3), dtype="u1"))
        image.resize((64, 64), Image.Resampling.BICUBIC).save(folder / f"{number}_0.png")
        yield folder / f"{number}_0.png"
    Path("c.yaml").write_text(
        "data: {source: {image_folder: {path: photos, size: 16}}, validation: 0.3, batch_size: 8}\n"
        "model: [global_avg_pool, dense: $outputs]\n"
    )


def test_copies_of_photos_stay_on_one_side_even_if_saved_again(user):
    for path in list(photos(user)):
        shutil.copy(path, str(path).replace("_0", "_1"))
        Image.open(path).resize((48, 48)).save(str(path).replace("_0.png", "_2.jpg"), quality=90)
    train, held_out = ({name.split("_")[0] for name in each} for each in names_by_split())
    assert len(held_out) == 9 and not train & held_out


def test_roboflows_augmented_versions_of_a_photo_stay_on_one_side(user):
    for number, path in enumerate(list(photos(user, 60))):
        path.rename(path.with_name(f"{number // 6}_jpg.rf.{number:032x}.png"))
    train, held_out = ({name.split("_")[0] for name in each} for each in names_by_split())
    assert len(held_out) == 6 and not train & held_out


def test_new_photos_with_boxes_are_not_taken_for_those_that_a_model_trained_on(user):
    old, new = scenes((20, 40)).values()
    export("old", {"train": old}, "", "*.xml")
    export("new", {"train": new}, "", "*.xml")
    Path("c.yaml").write_text(
        "data: {source: {boxes: {path: old, size: 16}}, validation: 0.25}\ntrain: {epochs: 1}\n"
        "model: [conv2d: {filters: 2, kernel_size: 8, strides: 8}, predict_boxes: $outputs]\n"
    )
    for folder, each in (("old", old[0]), ("new", new[0])):
        write(f"{folder}/{each.stem}.xml", voc_text(each._replace(boxes=each.boxes * 6)))
    user.fit("")
    user.fit("train.init_from=run data.source.path=new", "later")
    assert "trained on" not in user.err and user.json("eval later")["samples"] == 10


def test_fit_reports_overlap_between_the_users_own_splits(user):
    x, y = user.random.normal(size=(60, 8)), np.arange(60) % 2
    np.savez("t.npz", x_train=x[:40], y_train=y[:40], x_val=x[35:], y_val=y[35:])
    user.init("", "t.npz")
    assert (
        "5 of the 25 validation samples are also in the train split"
        in user.fit("train.epochs=1")["warnings"][0]
    )


@pytest.mark.parametrize("change", ["sort", "delete", "seed"])
def test_training_rows_never_validate_a_later_model_or_an_export(user, change):
    table = coin_flips(user)
    user.write(**table)
    user.init()
    first, _ = user.fit(MEMORISE), user("export run -o model.h5")
    assert first["best"]["accuracy"] > 0.9
    trained = lines_by_split()[0]
    rows = {"sort": np.argsort(table["x0"]), "delete": np.arange(7, 200), "seed": np.arange(200)}[change]
    user.write(**{name: column[rows] for name, column in table.items()})

    held_out = rows[lines_by_split()[1]]
    assert change == "seed" or np.isin(held_out, trained).any()
    scores = user.json("eval model.h5")
    assert scores["samples"] == len(np.setdiff1d(rows, trained)) and scores["metrics"]["accuracy"] < 0.72
    for origin, out in (("model.h5", "second"), ("second", "third")):
        later = user.fit(f"train.init_from={origin} train.epochs=1 optimizer.lr=1e-9 seed={len(out)}", out)
        assert later["best"]["val_accuracy"] == pytest.approx(scores["metrics"]["accuracy"])
    assert "the model trained on" in user("eval model.h5 --data t.csv")


def test_training_rows_are_known_by_their_place_after_a_column_is_edited(user):
    user.write(**(table := coin_flips(user)))
    user.init()
    first = user.fit(MEMORISE)["best"]
    user.write(**table | {"x0": table["x0"].round(2)})
    later = user.fit("train.init_from=run train.epochs=1 optimizer.lr=1e-9 seed=7", "later")["best"]
    assert first["accuracy"] > 0.9 and later["val_accuracy"] == pytest.approx(first["val_accuracy"], abs=0.03)


def test_photos_that_a_model_trained_on_are_known_at_another_size(user):
    list(photos(user))
    user.fit("train.epochs=1")
    user.fit("train.epochs=1 train.init_from=run seed=5 data.source.size=24", "later")
    assert "trained on 21 of these samples" in user.err
    assert user.json("eval later")["samples"] == 9


def hours(count):
    return np.datetime64("2020-01-01T00:00") + np.arange(count).astype("timedelta64[h]")


@pytest.mark.parametrize("form", ["date", "reversed", "shuffled", "parts", "counter"])
def test_rows_that_follow_each_other_are_split_by_time(user, form):
    times, rows = hours(600), np.arange(600)
    columns = {
        "parts": {
            "year": rows * 0 + 2020,
            "month": rows // 200 + 1,
            "day": rows % 200 // 24 + 1,
            "hour": rows % 200 % 24,
        },
        "counter": {"timestamp": 1_600_000_000 + 60 * rows},
    }.get(form, {"when": times.astype(str)})
    table = columns | user.noise(600, 2) | {"y": user.random.normal(size=600).cumsum().round(3)}
    order = {"reversed": rows[::-1], "shuffled": user.random.permutation(600)}.get(form, rows)
    user.write(**{name: column[order] for name, column in table.items()})
    assert "time" in user.init()["data"]["validation"]
    train, held_out = lines_by_split()
    assert order[train].max() < order[held_out].min() and len(held_out) == 120


def test_rows_without_a_time_train_and_the_others_are_still_split_by_it(user):
    when = hours(300).astype(str)
    when[[5, 290]] = "", "unknown"
    user.write(when=when, y=user.random.normal(size=300).cumsum())
    assert user.init()["data"]["validation"]["time"] == "when"
    assert lines_by_split()[1].tolist() == [row for row in range(239, 300) if row != 290]


def test_a_config_that_names_no_split_gets_one_by_time_and_a_share_alone_is_warned_of(user):
    user.write(when=hours(200).astype(str), **user.noise(200, 2), y=user.random.normal(size=200).cumsum())
    Path("c.yaml").write_text("data: {source: {table: {path: t.csv, target: y}}}\nmodel: [dense: $outputs]\n")
    assert lines_by_split()[1].min() == 180
    user.fit("train.epochs=1")
    assert "time: when" in Path("run/config.yaml").read_text()
    assert "time: when" in user("check c.yaml data.validation=0.2")


def test_a_date_of_birth_is_no_series(user):
    days = user.random.integers(20_000, size=300)
    user.write(
        born=(np.datetime64("1950-01-01") + days).astype(str), y=days / 100 + user.random.normal(0, 9, 300)
    )
    assert user.init()["data"]["validation"] == 0.2


def test_a_later_date_or_a_huge_value_does_not_extrapolate_wildly(user):
    x = user.random.normal(size=400)
    user.write(when=hours(400).astype(str), x=x, y=np.arange(400) / 100 + x)
    user.init()
    user.fit()
    user.write("new.csv", when=["2020-01-17 10:00", "2090-01-17 10:00", "2020-01-17 10:00"], x=[0, 0, 1e4])
    rows = user.rows("predict run new.csv")
    near, late, huge = (float(row["y"]) for row in rows)
    assert abs(late - near) < 4 and abs(huge) < 30  # The trend goes on for as long again, and then stops.
    assert ["later than" in row["note"] for row in rows] == [False, True, False]


@pytest.mark.parametrize(
    ("name", "written", "each"),
    [
        ("patient_id", "{}", 5),
        ("Subject", "S{:03}", 40),
        ("sequence", "{}", 25),
        ("tag", "K{}", 6),
        ("unit", "{}", 8),
    ],
)
def test_an_id_that_repeats_decides_the_split_and_is_no_input(user, name, written, each):
    ids = np.repeat(np.arange(1, 41), each)
    y = user.random.choice(["ill", "well"], 41)[ids]
    user.write(**{name: [written.format(x) for x in ids]}, **user.noise(len(ids), 2), y=y)
    data = user.init()["data"]
    assert data["validation"]["group"] == name and data["source"]["table"]["ignore"] == [name]
    train, held_out = lines_by_split()
    assert not set(ids[train]) & set(ids[held_out])


def test_an_id_is_known_by_a_time_that_starts_again_with_each(user):
    trees, weeks = np.repeat(user.random.permutation(40) + 4600, 12), np.tile(np.arange(12), 40)
    user.write(tree=trees, week=weeks, y=weeks * 5 + user.random.normal(size=480))
    assert user.init()["data"]["validation"]["group"] == "tree"


def test_an_id_with_a_few_repeats_or_gaps_is_no_input(user):
    ids = user.random.integers(10**5, 10**6, 200).astype(str)
    ids[[1, 2, 3]] = ids[0], ids[9], ""
    user.write(ID=ids, **coin_flips(user))
    assert user.init()["data"]["source"]["table"]["ignore"] == ["ID"]


@pytest.mark.parametrize("name", ["store_id", "Store", "postcode", "ZipCode", "product_id", "store_nbr"])
def test_codes_with_many_rows_each_are_categories(user, name):
    codes = user.random.integers(12, size=600)
    user.write(
        **{name: 10_115 + 7 * codes}, y=user.random.normal(size=12)[codes] + user.random.normal(size=600)
    )
    data = user.init()["data"]
    assert data["source"]["table"]["columns"] == {name: "category"} and data["validation"] == 0.2


@pytest.mark.parametrize(("count", "is_group"), [(150, True), (30, False)])
def test_codes_in_shuffled_rows_are_known_by_their_values(user, count, is_group):
    codes = user.random.integers(count, size=1200)
    y = user.random.normal(size=count)[codes] + user.random.normal(0, 0.5, 1200)
    user.write(Kunde=user.random.integers(10_000, 99_999, count)[codes], **user.noise(1200, 1), y=y)
    data = user.init()["data"]
    if is_group:
        assert data["validation"]["group"] == "Kunde"
    else:
        assert data["source"]["table"]["columns"] == {"Kunde": "category"}


def test_a_quantity_that_tells_the_class_or_lingers_in_a_series_is_no_id(user):
    kind, level = user.random.integers(3, size=600), user.random.normal(size=600).cumsum()
    user.write(mass=3000 + 25 * (40 * kind + user.random.integers(60, size=600)), y=kind)
    assert "ignore" not in user.init()["data"]["source"]["table"]
    user.write(hours_of_rain=(level - level.min()).round(), y=level + user.random.normal(0, 3, 600))
    assert set(user.init()["data"]["source"]["table"]) == {"path", "target"}


@pytest.mark.parametrize("slope", [0, 0.01, 0.02, 0.1])
def test_a_quantity_that_the_rows_are_sorted_by_is_no_id(user, slope):
    age = np.sort(user.random.integers(80, size=900))
    user.write(age=age, **user.noise(900, 1), y=slope * age + user.random.normal(size=900))
    assert set(user.init()["data"]["source"]["table"]) == {"path", "target"}


def test_whole_numbers_that_are_quantities_stay_so(user):
    names = ("age", "year_built", "bmi_index", "visits_per_store", "no_of_rooms")
    table = {name: user.random.integers(1900, 1960, 500) for name in names}
    user.write(**table, y=sum(table.values()) + user.random.normal(size=500))
    data = user.init()["data"]
    assert set(data["source"]["table"]) == {"path", "target"} and data["validation"] == 0.2


@pytest.mark.parametrize(
    "derive",
    [
        np.log,
        lambda y: np.log10(y).round(2),
        lambda y: 1 / y,
        np.sqrt,
        lambda y: y // 40,
        lambda y: np.array(["low", "mid", "high"])[np.digitize(y, [40, 80])],
    ],
)
def test_init_ignores_a_function_of_the_target_and_fit_only_warns(user, derive):
    table = user.noise(300, 3)
    y = np.exp(4 + table["x0"] / 2 + user.random.normal(0, 0.2, 300)).round(2)
    user.write(**table, derived=derive(y), y=y)
    assert user.init()["data"]["source"]["table"]["ignore"] == ["derived"]
    assert "'derived' copies the target" in user.said
    facts = user.json("check c.yaml data.source.ignore=[]")
    assert (
        "derived" in [x["name"] for x in facts["data"]["table"]["columns"]]
        and "copies the target" in user.err
    )
