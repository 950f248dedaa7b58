"""Compiling, batching and stopping."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cltrain.engine.reference.device import NumpyDevice
from cltrain.errors import RunError
from cltrain.inference import predictor
from cltrain.inference.loading import load_model
from cltrain.serve import shapes
from cltrain.serve.batching import Batcher
from cltrain.serve.running import Server, listen
from cltrain.serve.service import Service
from tests.sales import reviews, write_table
from tests.serve import kinds
from tests.serve.servers import Client, serving, started
from tests.serve.test_guards import ROW, answer, begun


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.005)
    pytest.fail("it never happened")


@pytest.mark.parametrize("kind", [kinds.text, kinds.photos])
def test_all_is_compiled_before_it_is_ready(monkeypatch, kind):
    (model, files), go_on, jit = kind(), threading.Event(), predictor.jit
    monkeypatch.setattr(predictor, "jit", lambda *arguments: go_on.wait(30) and jit(*arguments))
    with serving(model, wait=False) as client:
        health = client.get("/health")
        assert (health.status_code, health.json()) == (503, {"ready": False})
        assert "compiled" in client.refusal(503, *files)
        go_on.set()
        until(lambda: client.get("/health").ok)
        monkeypatch.setattr(predictor, "jit", None)
        for count in (1, 2, 7, 30):
            assert client.predict(*files * count)
        if kind is kinds.photos:
            assert client.predict(arrays=np.full((2, 8, 8, 3), 9.5).tolist())


@pytest.mark.parametrize(
    ("kind", "width", "lengths", "sizes"),
    [
        ("cpu", 4, [32, 64, 128, None], [[1, 4, 16]] * 4),
        ("gpu", 2048, [32, 64, 128, None], [[1, 4, 16]] * 4),
        (
            "cpu",
            2048,
            [16, 24, 32, 40, 48, 64, 96, 128, 192, None],
            [[1, 4, 16]] * 3 + [[1, 4]] * 5 + [[1]] * 2,
        ),
    ],
)
def test_costly_texts_on_a_cpu_get_finer_lengths_and_smaller_batches(
    monkeypatch, kind, width, lengths, sizes
):
    monkeypatch.setattr(NumpyDevice, "kind", kind)
    monkeypatch.setattr(shapes, "thread_count", lambda: 2)
    write_table("a.csv", reviews())
    layers = f"[embedding: {width}, dense: {width * 3 // 4}, global_avg_pool, dense: $outputs]"
    file = kinds.save("{text: {path: a.csv, target: label, length: 256}}", "data.batch_size=16", model=layers)
    model, found = shapes.with_shapes(load_model(file, "numpy"))
    assert [x.get("review") for x in model.pipeline.buckets] == lengths and found == sizes


def test_texts_of_any_length_get_the_answers_of_predict(cli, monkeypatch):
    monkeypatch.setattr(NumpyDevice, "kind", "cpu")
    monkeypatch.setattr(shapes, "_COSTLY_TOKEN_FLOPS", 0)
    write_table("a.csv", reviews())
    model = kinds.save("{text: {path: a.csv, target: label, length: 256}}", model=kinds.WORDS)
    texts = ["so " * n + "great" for n in (0, 15, 16, 47, 48, 300)]
    with serving(model) as client:
        assert len(client.service.batcher._buckets) == 10
        found = [row["probability"] for row in client.predict(texts=texts)]
    expected = cli.json("predict", model, write_table("new.csv", [{"review": x} for x in texts]))
    assert found == pytest.approx([row["probability"] for row in expected["predictions"]])


def test_a_model_that_cannot_be_compiled_ends_the_server(monkeypatch, prices):
    def fail(*arguments):
        raise RunError("no memory")

    monkeypatch.setattr(predictor, "jit", fail)
    with listen("127.0.0.1", 0) as listener, pytest.raises(RunError, match="no memory"):
        Server(Service(load_model(prices, "numpy"))).run(listener)


def test_waiting_requests_share_batches_and_a_bad_one_fails_alone(monkeypatch):
    model = load_model(kinds.arrays()[0], "numpy")
    batcher, call, sizes, go_on = Batcher(model), predictor.Predictor.__call__, [], threading.Event()
    batcher.start()
    batcher.ready.result(30)

    def watched(self, inputs):
        sizes.append(len(inputs["input"]))
        go_on.wait(30)
        if np.isnan(inputs["input"]).any():
            raise RunError("not finite")
        return call(self, inputs)

    x = np.random.default_rng(0).normal(size=(22, 1, 5))
    expected, x[20] = model.predictor({"input": x[:, 0]})["output"], np.nan
    monkeypatch.setattr(predictor.Predictor, "__call__", watched)
    with ThreadPoolExecutor(len(x)) as pool:
        answers = []
        for row in x:
            answers.append(pool.submit(batcher, {"input": row}))
            until(lambda: sizes and len(batcher._waiting) == len(answers) - 1)
        go_on.set()
    batcher.close()
    assert sizes == [1, 16, 4, 1, 1, 1, 1, 1]
    assert [row for row, each in enumerate(answers) if each.exception()] == [20]
    for row in {*range(len(x))} - {20}:
        np.testing.assert_allclose(answers[row].result()["output"][0], expected[row], atol=1e-5)


@pytest.mark.slow
def test_sigterm_finishes_what_was_accepted(prices, device_choice):
    body = json.dumps({"rows": [ROW] * 300}).encode()
    with started("serve", prices, "--port", 0, "--device", device_choice, "--json") as (process, url):
        assert url.startswith("http://127.0.0.1:")
        with Client(url) as client:
            [expected] = client.predict(rows=[ROW])
        accepted = [begun(client, f"Content-Length: {len(body)}\r\nExpect: 100-continue") for _ in range(8)]
        assert all(b" 100 " in each.recv(100) for each in accepted)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        for each in accepted:
            each.sendall(body)
        for status, text in map(answer, accepted):
            found = [row["price"] for row in json.loads(text)["predictions"]]
            assert (status, found) == (200, pytest.approx([expected["price"]] * 300))
        assert process.wait(30) == 0
