"""Every kind of model, served and through `predict`."""

import base64
import io
from pathlib import Path

import numpy as np
import openai
import pytest
from PIL import Image

import cltrain
from tests.serve import kinds
from tests.serve.kinds import rows_of
from tests.serve.servers import message, serving


def assert_same(found, expected, names=True):
    """The batches differ, and with them the rounding."""
    assert [list(row) for row in found] == [list(row) for row in expected]
    assert len({str({**row, "input": None}) for row in expected}) > 1
    for row, wanted in zip(found, expected, strict=True):
        ignored = {} if names else {"input": None}
        near = {k: pytest.approx(x, rel=1e-4, abs=1e-5) for k, x in wanted.items() if isinstance(x, float)}
        assert row | ignored == wanted | near | ignored


def encoded(path):
    return base64.b64encode(Path(path).read_bytes()).decode()


FILES = (kinds.table, kinds.text, kinds.photos, kinds.arrays, kinds.imported, kinds.boxes, kinds.forecast)
SLOWER = (kinds.folds, kinds.hub_text, kinds.hub_photos)


@pytest.mark.parametrize("kind", [*FILES, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOWER)])
def test_files_and_their_values_get_the_rows_of_predict(cli, kind):
    model, files = kind()
    expected = cli.json("predict", model, *files)["predictions"]
    with serving(model) as client:
        assert_same(client.predict(*files), expected)
        if files[0].suffix == ".csv":
            assert_same(client.predict(rows=rows_of(files[0])), expected, names=False)
        if "texts" in client.service.forms:
            texts = [text for row in rows_of(files[0]) for text in row.values()]
            assert_same(client.predict(texts=texts), expected, names=False)
        if files[0].suffix == ".npy":
            assert_same(client.predict(arrays=np.load(files[0]).tolist()), expected, names=False)


def test_json_s_own_numbers_and_gaps(cli, client, prices):
    Path("new.csv").write_text("area,country,shop,sold\n101.125,true,00003,2023-05-01\n,DE,00004,\n")
    rows = [
        {"Area": 101.125, "country": True, "shop": "00003", "sold": "2023-05-01"},
        {"Area": None, "country": "DE", "shop": "00004"},
    ]
    found = client.predict(rows=rows)
    assert_same(found, cli.json("predict", prices, "new.csv")["predictions"], names=False)
    assert [row["input"] for row in found] == ["rows:0", "rows:1"]


def test_the_options_of_predict(cli):
    model, [file] = kinds.text()
    flags = "--probabilities", "--threshold", "0.01", "--keep", "review"
    with serving(model) as client:
        found = client.predict(file, params={"probabilities": "true", "threshold": 0.01, "keep": "review"})
        assert "threshold" in client.refusal(422, file, params={"threshold": 2})
    assert_same(found, cli.json("predict", model, file, *flags)["predictions"])


def test_photos_in_rows_come_as_bytes(cli):
    model, [file] = kinds.listings()
    expected, rows = cli.json("predict", model, file)["predictions"], rows_of(file)
    paths = [row["photo"] for row in rows if row["photo"]]
    with serving(model) as client:
        assert_same(client.predict(*paths, rows=rows), expected, names=False)
        kept = client.predict(*paths, rows=rows, params={"keep": "photo"})
        assert [row["photo"] for row in kept] == [row["photo"] for row in rows]
        for start in ("", "data:image/png;base64,"):
            given = [row | {"photo": row["photo"] and start + encoded(row["photo"])} for row in rows]
            assert_same(client.predict(rows=given), expected, names=False)


def test_masks_are_those_of_predict(cli):
    model, [file] = kinds.masks()
    cli("predict", model, file, "-o", "out")
    with serving(model) as client:
        [found] = client.predict(file)
    expected = np.asarray(Image.open("out/wide.png"))
    assert expected.shape == (20, 48) and np.ptp(expected)
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(found["mask"]))), expected)


def test_other_shapes_come_as_arrays():
    x = np.random.default_rng(0).normal(size=(30, 4, 2))
    np.savez("d.npz", x=x, y=x**2)
    with serving(kinds.save("{arrays: d.npz}")) as client:
        found = [row["output"] for row in client.predict(arrays=x[:3].tolist())]
    np.testing.assert_allclose(found, cltrain.load(kinds.MODEL, device="numpy").predict(x[:3]), atol=1e-5)


def official(client, key="any"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{client.url}/v1", api_key=key, http_client=direct, max_retries=0)


def test_the_official_client_gets_embeddings():
    model, _ = kinds.text_embedder()
    texts = ["so great", "it was awful", "very " * 50]
    expected = cltrain.load(model, device="numpy").predict(texts)
    with serving(model, key="secret") as client, official(client, "secret") as api:
        [listed] = api.models.list()
        for options in ({}, {"encoding_format": "float"}, {"dimensions": 6}):
            answer = api.embeddings.create(model=listed.id, input=texts, **options)
            assert [each.index for each in answer.data] == [0, 1, 2]
            assert answer.usage.prompt_tokens == 2 + 3 + 32
            np.testing.assert_allclose([each.embedding for each in answer.data], expected, atol=1e-6)
        [alone] = api.embeddings.create(model="any", input=texts[1]).data
        np.testing.assert_allclose(alone.embedding, expected[1], atol=1e-6)
        for words, options in {"ids": {"input": [[1, 2]]}, "have 6": {"input": "a", "dimensions": 3}}.items():
            with pytest.raises(openai.UnprocessableEntityError, match=words):
                api.embeddings.create(model="any", **options)
        with pytest.raises(openai.AuthenticationError, match="CLTRAIN_API_KEY"):
            api.with_options(api_key="wrong").embeddings.create(model="any", input="a")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kinds.photo_embedder, kinds.hub_photos, kinds.hub_text])
def test_embeddings_are_those_of_predict(cli, kind):
    model, files = kind()
    cli("predict", model, *files, "-o", "out.npy")
    given = [row["text"] for row in rows_of(files[0])] if kind is kinds.hub_text else [*map(encoded, files)]
    with serving(model) as client, official(client) as api:
        answer = api.embeddings.create(model="any", input=given)
    np.testing.assert_allclose([each.embedding for each in answer.data], np.load("out.npy"), atol=1e-5)


def test_other_models_give_no_embeddings(client):
    assert "no embedder" in message(client.post("/v1/embeddings", json={"input": "a"}), 404)
    assert "/v1/embeddings" not in client.get("/openapi.json").json()["paths"]
