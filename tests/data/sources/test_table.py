from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cltrain.errors import InputError
from cltrain.experiment.dataset import load_dataset
from cltrain.experiment.factory import build_pipeline
from tests.datasets import only
from tests.sales import config, reviews, sales, write_table


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def dataset(rows, options="target: price", *overrides, source="table"):
        write_table("t.csv", rows)
        experiment = config(f"{{{source}: {{path: t.csv, {options}}}}}", *overrides)
        return load_dataset(experiment)

    return dataset


def columns(dataset):
    return dataset.schema.features


def extended(rows, **makers):
    return [row | {name: make(n, row) for name, make in makers.items()} for n, row in enumerate(rows)]


def test_types_are_inferred_and_may_be_given(load, caplog):
    found = columns(load(sales()))
    assert [column.type_name for column in found.values()] == ["number", "category", "category", "date"]
    assert found["country"].values == ("DE", "NA", "true") and not found["country"].embedded
    assert "00007" in found["shop"].values and found["shop"].embedded
    assert not caplog.text
    found = columns(load(sales(), "target: price, ignore: sold, columns: {shop: number}"))
    assert [column.type_name for column in found.values()] == ["number", "category", "number"]


def test_only_training_rows_are_fitted(load):
    early = [{"t": t, "x": x, "c": "a", "price": t / 2} for t, x in enumerate([1, 2, "?", 9])]
    late = [{"t": 4, "x": 1000, "c": "new", "price": 7}, {"t": 5, "x": "", "c": "a", "price": 8}]
    dataset = load(late + early, "target: price, ignore: t", "data.validation={share: 0.33, time: t}")
    filled = np.array([1, 2, 2, 9])
    beyond = (1000 - 9) / filled.std()
    wanted = [[(9 - 3.5) / filled.std() + beyond / (1 + beyond / 3), 0, 0], [(2 - 3.5) / filled.std(), 1, 1]]
    np.testing.assert_allclose(only(dataset.splits["validation"].inputs), wanted, rtol=1e-6)
    assert dataset.schema.describe().statistics.mean == (0.75,)


def test_a_date_gives_elapsed_time_month_and_weekday(load):
    rows = [{"d": day, "price": n / 2} for n, day in enumerate(["2024-02-29", "2025-03-03"])]
    inputs = only(load(rows, "target: price", "data.validation=0").splits["train"].inputs)
    assert inputs[:, 0].tolist() == [-1, 1]
    assert (inputs[:, 1:13].argmax(1).tolist(), inputs[:, 13:].argmax(1).tolist()) == ([1, 2], [3, 0])


def test_a_typo_is_a_gap_where_the_type_is_given(load, caplog):
    rows = sales()
    rows[5]["area"] = "12..5"
    with pytest.raises(InputError, match=r"t.csv:7: expected a number in the column 'area', found '12..5'"):
        load(rows)
    train = load(rows, "target: price, columns: {area: number}", "data.validation=0").splits["train"]
    assert train.inputs["columns"][5, 1]
    assert "'12..5' on line 7" in caplog.text


@pytest.mark.parametrize(
    ("make", "task", "names", "first"),
    [
        (lambda n: ["yes", "no", "010"][n % 3], None, ("010", "no", "yes"), 2),
        (lambda n: ["10.0", "2", "10"][n % 3], None, ("2", "10"), 1),
        (lambda n: [10, 2][n % 2], "regression", ("y",), [10]),
        (lambda n: 1000 + 7 * n, None, ("y",), [1000]),
        (lambda n: ["a;b", "b", "", "a"][n % 4], None, ("a", "b"), [1, 1]),
        (lambda n: ["b, c", "a"][n % 2], "multi_label", ("a", "b", "c"), [0, 1, 1]),
    ],
)
def test_kinds_of_target(load, make, task, names, first):
    rows = extended(sales(60), y=lambda n, _: make(n))
    dataset = load(rows, "target: y", "data.validation=0", *([f"data.task={task}"] if task else []))
    assert (dataset.schema.describe().classes or dataset.schema.describe().columns) == names
    assert only(dataset.splits["train"].targets)[0].tolist() == first


def test_several_target_columns(load):
    rows = extended(sales(60), a=lambda n, _: n % 2, b=lambda n, _: ["yes", "no", "no"][n % 3])
    labels = load(rows, "target: [a, b]", "data.validation=0")
    assert labels.schema.describe().task == "multi_label"
    assert only(labels.splits["train"].targets)[:2].tolist() == [[0, 1], [1, 0]]
    assert load(rows, "target: [price, a]").schema.describe().columns == ("price", "a")


@pytest.mark.parametrize(
    ("name", "make", "warning"),
    [
        ("row", lambda n, _: 1000 + n, "looks like an id"),
        ("orderId", lambda n, _: 37 * n * n, "looks like an id"),
        ("code", lambda n, _: f"A{n}", "looks like an id"),
        ("euros", lambda _, row: round(row["price"] * 0.9), "copies the target"),
        ("log", lambda _, row: np.log(row["price"] - 100_000), "copies the target"),
        ("blank", lambda *_: "", "is empty"),
    ],
)
def test_a_suspect_column_gets_a_warning(load, caplog, name, make, warning):
    load(extended(sales(), **{name: make}))
    [message] = caplog.messages
    assert f"'{name}'" in message and warning in message


def test_a_class_under_another_name_is_a_leak(load, caplog):
    load(
        extended(sales(), code=lambda _, row: len(row["country"]) + ord(row["country"][0])), "target: country"
    )
    assert "'code' copies the target" in caplog.text


def test_rows_with_no_target_are_left_out(load, caplog):
    rows = sales(50)
    rows[0]["price"], rows[3]["price"] = "", "n/a"
    assert sum(map(len, load(rows).splits.values())) == 48
    assert "skipped 2 rows with no value in 'price': line 2, 5" in caplog.text


def test_groups_stay_on_one_side_and_follow_the_seed(load):
    rows = extended(sales(), y=lambda _, row: int(row["shop"]) + 0.5)
    held = []
    for seed in (0, 0, 1):
        splits = load(rows, "target: y", "data.validation={share: 0.2, group: shop}", f"seed={seed}").splits
        held.append(set(only(splits["validation"].targets).flat))
        assert (
            held[-1].isdisjoint(only(splits["train"].targets).flat) and 35 <= len(splits["validation"]) <= 45
        )
    assert held[0] == held[1] != held[2]


def test_the_latest_dates_are_held_out(load):
    rows = extended(sales(), y=lambda _, row: np.datetime64(row["sold"]).astype(int) + 0.5)
    splits = load(rows, "target: y", "data.validation={share: 0.25, time: sold}").splits
    assert only(splits["train"].targets).max() < only(splits["validation"].targets).min()
    assert abs(len(splits["validation"]) - 50) <= 1


@pytest.mark.parametrize(
    ("options", "override", "message"),
    [
        ("target: prise", "seed=0", r"t.yaml:3: .*target: .* no column 'prise'. Did you mean 'price'"),
        ("target: price, ignore: [shpo]", "seed=0", "Did you mean 'shop'"),
        ("target: price, ignore: price", "seed=0", "also under 'target'"),
        ("target: price, columns: {area: numbr}", "seed=0", "Did you mean 'number'"),
        ("target: price, columns: {area: array}", "seed=0", "cannot hold the type array"),
        ("target: price, columns: {price: text}", "seed=0", "the target 'price' cannot have the type text"),
        ("target: price, sheet: one", "seed=0", "no use for it"),
        ("target: sold", "seed=0", "holds dates"),
        ("target: country", "data.task=regression", "expected a number in the column 'country'"),
        ("target: price", "data.target=input", "its own target"),
        ("target: price", "data.validation={group: shoop}", "Did you mean 'shop'"),
        ("target: price", "data.validation={time: country}", "expected dates or numbers"),
        ("target: price", "data.validation={time: sold, group: shop}", "found both"),
    ],
)
def test_mistakes(load, options, override, message):
    with pytest.raises(InputError, match=message):
        load(sales(), options, override)


def test_a_source_without_columns_refuses_a_split_by_one():
    with pytest.raises(InputError, match="no columns to split by"):
        load_dataset(config("{random: {shape: [2]}}", "data.validation={group: a}"))


def test_text_is_numbered_cut_and_padded(load):
    texts = ["b a B a, a", "a", "rare b", "late late late"]
    rows = [{"t": t, "text": text, "y": "pq"[t % 2]} for t, text in enumerate(texts)]
    options = "target: y, column: text, length: 4"
    dataset = load(rows, options, "data.validation={share: 0.25, time: t}", source="text")
    assert only(dataset.splits["train"].inputs).tolist() == [[3, 2, 3, 2], [2, 0, 0, 0], [1, 3, 0, 0]]
    assert only(dataset.splits["validation"].inputs).tolist() == [[1, 1, 1, 0]]
    assert columns(load(rows, options + ", vocabulary: 3", source="text"))["text"].as_input().vocabulary == 3


def test_embeddings_take_their_sizes_from_the_data(load):
    def network(schema, model):
        return build_pipeline(config("penguins", model=model), schema).network

    text = load(reviews(), "target: label", source="text").schema
    weights = network(text, "[embedding: 8, global_avg_pool, dense: $outputs]").weights
    assert weights["embedding_1/embeddings"].shape == (text.inputs["review"].vocabulary, 8)
    assert not network(text, "[embedding: 8, flatten, dense: $outputs]").takes_lengths({"review": 8})
    with pytest.raises(InputError, match="Start it with 'embedding: 64'"):
        network(text, "[dense: $outputs]")
    table = load(sales(600)).schema
    assert network(table, "[dense: 1]").weights["input.categories/embeddings_1"].shape == (31, 8)


def test_spellings_of_one_word_are_one_value_but_short_codes_are_not(load):
    cells = zip(
        ["Rome", "rome", "Rome.", "Oslo"] * 5, ["mW", "MW"] * 10, ["Yes", "no", "yes", "No"] * 5, strict=True
    )
    dataset = load([{"city": a, "unit": b, "y": y} for a, b, y in cells], "target: y", "data.validation=0")
    assert [len(each.values) for each in dataset.schema.features.values()] == [2, 2]
    assert only(dataset.splits["train"].inputs)[:4, 1].tolist() == [1, 1, 1, 0]
    assert only(dataset.splits["train"].targets)[:4].tolist() == [1, 0, 1, 0]


def test_penguins(caplog):
    dataset = load_dataset(config("penguins"))
    assert dataset.schema.describe().classes == ("Adelie", "Chinstrap", "Gentoo")
    assert np.bincount(only(dataset.splits["validation"].targets)).tolist() == [15, 7, 12]
    assert not caplog.text


def test_images_are_split_by_a_column_of_their_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"file": f"{n}.png", "patient": n % 4, "y": n % 4 + 0.5} for n in range(12)]
    for number, row in enumerate(rows):
        Image.new("L", (4, 4), number).save(row["file"])
    Path("1.png").write_bytes(b"")
    write_table("t.csv", rows)
    source = "{image_folder: {path: ., labels: t.csv, target: y, skip_broken: true}}"
    splits = load_dataset(config(source, "data.validation={share: 0.5, group: patient}")).splits
    assert set(only(splits["train"].targets).flat).isdisjoint(only(splits["validation"].targets).flat)
    assert len(splits["train"]) + len(splits["validation"]) == 11
