"""`init` finds the job that the table poses."""

import numpy as np
import pytest


def facts(user):
    return user.json("check c.yaml")


def kinds(user):
    return {each["name"]: each["kind"] for each in facts(user)["data"]["table"]["columns"]}


@pytest.mark.parametrize("word", ["TBD", "pending review", "-9999"])
def test_words_in_a_numeric_target_are_rows_without_one(user, word):
    y = user.random.uniform(1, 99, 300).round(2).astype(str).astype(object)
    y[::17] = word
    user.write(**user.noise(300, 2), y=y)
    assert user.init()["data"]["task"] == "regression" and "skipped 18 rows" in user.said
    assert sum(facts(user)["samples"].values()) == 282


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "every"), [("unknown", 200), ("unknown", 16), ("-9999", 33), ("1e7", 400)])
def test_junk_and_outliers_in_a_column_of_numbers_cost_only_their_rows(user, cell, every):
    x = user.random.normal(20, 5, 400).round(2)
    written = x.astype(str).astype(object)
    written[3::every] = cell
    user.write(x=written, z=user.random.normal(size=400), y=x + user.random.normal(0, 1, 400))
    user.init()
    assert kinds(user)["x"] == "number" and (cell == "1e7" or cell in user.err)
    user.fit("train.epochs=8 'data.validation={folds: 5}'")  # As `init` proposes where there is a device.
    assert np.quantile(abs(x - [float(row["y"]) for row in user.rows("predict run t.csv")]), 0.9) < 1.5


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (range(1000, 1889, 37), "classification"),
        ([7, 113, 205, 911], "classification"),
        ([-1, 1], "classification"),
        (range(10), "classification"),
        (range(1, 31), "classification"),
        (range(18, 36), "regression"),
        (range(3, 10), "regression"),
        (range(500, 3000, 50), "regression"),
    ],
)
def test_whole_numbers_are_classes_or_a_quantity_and_init_says_which(user, values, task):
    y = user.random.permutation(np.resize(values, 600))
    user.write(**user.noise(600, 2), y=y)
    np.savez("t.npz", x=user.random.normal(size=(600, 2)), y=y)
    for options, data in (("", "t.npz"), ("--target y", "t.csv")):
        assert (
            user.init(options, data)["data"]["task"] == task and task in user.said and "--task" in user.said
        )
    other = {"classification": "regression", "regression": "classification"}[task]
    assert user.init(f"--target y --task {other}")["data"]["task"] == facts(user)["data"]["task"] == other


def test_a_loss_for_classes_settles_what_whole_numbers_are(user):
    user.write(**user.noise(70, 2), y=np.resize(range(3, 10), 70))
    user.init()
    assert user.json("check c.yaml data.task=null loss=cross_entropy")["data"]["task"] == "classification"


@pytest.mark.parametrize(
    "join", [*(x.join for x in (" ", ",", ", ", "|", "/", " & ")), str, lambda x: str(x).replace("'", '"')]
)
def test_lists_of_tags_are_labels(user, join):
    tags = ["mould", "rust", "scab", "spot"]
    user.write(
        **user.noise(90, 2),
        y=[join([x for n, x in enumerate(tags) if (row % 15 + 1) >> n & 1]) for row in range(90)],
    )
    assert user.init()["data"]["task"] == "multi_label" and facts(user)["data"]["classes"] == tags
    user.fit("train.epochs=1")
    assert list(user.json("eval run --data t.csv")["classes"]) == tags


@pytest.mark.parametrize(
    "names",
    [
        ["good", "very good", "bad", "very bad"],
        [
            f"{shade} {hue}"
            for shade in ("dark", "pale", "deep", "dull")
            for hue in ("red", "blue", "green", "pink")
        ],
        ["A", "A+", "B", "B+", "N/A"],
        ["A/A", "A/G", "G/G"],
        ["Paris, France", "Lyon, France", "Rome, Italy"],
    ],
)
def test_names_of_several_words_are_classes(user, names):
    user.write(**user.noise(96, 2), y=np.resize(names, 96))
    assert user.init()["data"]["task"] == "classification"


@pytest.mark.parametrize(
    "cell",
    [
        lambda r: " ".join(r.choice(["O", "O", "B-PER", "B-LOC"], r.integers(3, 9))),
        lambda r: f"c{r.integers(150)}",
    ],
)
def test_a_target_with_nearly_a_class_for_each_row_is_refused(user, cell):
    user.write(**user.noise(150, 2), y=[cell(user.random) for _ in range(150)])
    assert "--task" in user("init t.csv --target y", 2)


def test_free_text_among_numbers_is_one_more_input_but_names_and_codes_are_no_text(user):
    draw, x = user.random.choice, user.random.normal(size=300)
    words, moods = ["the", "room", "was", "quite", "and", "staff", "very"], draw(["lovely", "awful"], 300)
    people = [
        " ".join(draw(["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ida"], 4)) for _ in range(300)
    ]
    user.write(
        x=x,
        review=[" ".join([*draw(words, 6), mood]) for mood in moods],
        guest=people,
        booking=[f"AB {n} XQ {n * 7} ZZ" for n in range(300)],
        y=x + 2 * (moods == "lovely") + user.random.normal(0, 0.1, 300),
    )
    user.init()
    assert kinds(user) == {"x": "number", "review": "text"}
    assert user.fit("train.epochs=15")["best"]["val_r2"] > 0.9
    user.init("--target y --set columns.guest=text")
    assert kinds(user)["guest"] == "text"


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.astype(str),
        lambda x: [f"{each:%Y%m%d %H:%M}" for each in x.tolist()],
        lambda x: x.astype("datetime64[s]").astype(int),
        lambda x: x.astype("datetime64[ms]").astype(int),
    ],
)
def test_the_time_of_day_is_an_input(user, write):
    times = np.datetime64("2021-03-01T00:00") + np.arange(24 * 40).astype("timedelta64[h]")
    user.write(
        created_at=write(times),
        y=np.sin(np.arange(len(times)) * np.pi / 12) + user.random.normal(0, 0.1, len(times)),
    )
    user.init()
    assert user.fit()["best"]["val_r2"] > 0.9
    user("export run")


def test_a_target_that_is_wholly_empty_is_named(user):
    user.write(**user.noise(30, 2), y=[""] * 30)
    assert "no row has a target" in user("init t.csv --target y", 2)


def test_long_numbers_are_unix_times_only_in_an_input_with_such_a_name(user):
    first, second, third = user.random.integers(1.6e9, 1.7e9, (3, 60))
    user.write(start_time=first, revenue=second, end_time=third)
    assert user.init("--target end_time")["data"]["task"] == "regression"
    assert kinds(user) == {"start_time": "date", "revenue": "number"}


def test_a_word_for_no_rating_is_no_class(user):
    user.write(**user.noise(160, 2), y=np.resize([*range(3, 10), "unrated"], 160))
    assert user.init()["data"]["task"] == "regression" and "skipped 20 rows" in user.said


def test_a_comment_that_few_rows_have_is_text(user):
    words = ["the", "parcel", "came", "late", "and", "was", "quite", "damaged"]
    comments = [" ".join(user.random.choice(words, 7)) * (row % 7 == 3) for row in range(280)]
    user.write(**user.noise(280, 1), comment=comments, y=user.random.normal(size=280))
    user.init()
    assert kinds(user)["comment"] == "text"


def test_rows_of_averages_are_no_samples_and_hide_no_totals(user):
    rows, figures = [], user.random.integers(1, 900, (3, 12, 2))
    for region, own in zip(["North", "South", "East"], figures, strict=True):
        rows += [(region, *each) for each in own]
        rows += [(f"{region} Average", *own.mean(0).round(1)), (f"{region} Total", "", own[:, 1].sum())]
    sums = figures.sum((0, 1)) + np.array([7, 899])
    rows += [("Average", 7, 899), ("Total", *sums), ("Mean", *sums / 37)]  # The first is a region's name.
    user.write(**dict(zip(["region", "area", "y"], zip(*rows, strict=True), strict=True)))
    user.init()
    assert "37 rows" in user.said and "skipped 8 totals" in user.said
