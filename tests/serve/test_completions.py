"""A language model behind OpenAI's protocol, with the official client."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from cltrain.inference.generation.decoder import BATCH, Decoder
from cltrain.inference.generation.text import Sampling, Writer
from cltrain.inference.loading import load_model
from cltrain.serve.writing import Job
from tests.language import chats, save_language_model
from tests.report.test_browser import browser  # noqa: F401
from tests.serve.servers import message, serving
from tests.serve.test_guards import begun
from tests.serve.test_page import Page
from tests.serve.test_running import until


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    save_language_model(folder := tmp_path_factory.mktemp("llama"), "llama")
    with serving(f"hf:{folder}") as client:
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(
            base_url=f"{client.url}/v1", api_key="any", http_client=direct, max_retries=0
        ) as api:
            yield client, api, Writer(load_model(f"hf:{folder}", "numpy"))


def test_clients_at_once_each_get_what_generate_gives(served):
    _, api, writer = served
    asked = [each[:1] for each in chats(4)]
    right = [writer.complete(writer.encode(each), Sampling(6, 1, 1, seed=3)).text for each in asked]

    def ask(messages):
        options = {"model": "any", "messages": messages, "max_tokens": 6, "seed": 3}
        *parts, last = api.chat.completions.create(
            **options, stream=True, stream_options={"include_usage": True}
        )
        whole = api.chat.completions.create(**options)
        assert last.usage == whole.usage and whole.usage.prompt_tokens == len(writer.encode(messages))
        assert parts[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
        return "".join(each.choices[0].delta.content for each in parts), whole.choices[0].message.content

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(ask, asked)] == [*zip(right, right, strict=True)] and len(set(right)) > 1


def test_a_completion_ends_before_its_stop_and_a_client_may_leave(served):
    _, api, writer = served
    text = writer.complete(writer.encode("the cat"), Sampling(12, 1, 1, seed=1)).text
    options = {"model": "any", "prompt": "the cat", "seed": 1, "max_tokens": 12}
    with api.completions.create(**options | {"max_tokens": 150}, stream=True) as abandoned:
        next(abandoned)
    parts = [x.choices[0] for x in api.completions.create(**options, stop=[text[4:8]], stream=True)]
    assert (
        "".join(x.text for x in parts) == text[: text.index(text[4:8])] and parts[-1].finish_reason == "stop"
    )
    assert api.completions.create(**options).choices[0].text == text


def test_other_clients_spellings(served):
    _, api, _ = served
    options = {"model": api.models.retrieve("org/any").id, "max_tokens": 4, "seed": -1, "n": 1}
    plain, listed = (api.completions.create(prompt=x, **options) for x in ("the cat", ["the cat"]))
    assert plain.choices == listed.choices
    system, developer = (
        api.chat.completions.create(messages=[{"role": role, "content": "a"}], **options)
        for role in ("system", "developer")
    )
    assert (system.choices, system.usage) == (developer.choices, developer.usage)


def test_a_long_answer_holds_up_no_short_one_and_ends_when_its_client_leaves(served, monkeypatch):
    client, api, _ = served
    add, batcher = Job.add, client.service.batcher
    monkeypatch.setattr(Job, "add", lambda job, x: add(job, x) if job.text.tokens[1:] else None)  # Endless.
    body = json.dumps({"prompt": "a"}).encode()
    with begun(client, f"Content-Length: {len(body)}", body, "/v1/completions"):
        until(lambda: batcher._waiting)
        assert api.completions.create(model="any", prompt="the cat", max_tokens=3).usage.completion_tokens
    until(lambda: not batcher._waiting)


def test_texts_that_share_the_cache_get_the_logits_that_they_get_alone(served):
    """They come and go at random, and often fill the cache."""
    model, random = served[2]._model, np.random.default_rng(0)
    shared, alone = (Decoder(model.device, model.pipeline, model.checkpoint.weights, 48) for _ in range(2))
    texts = {}
    for step in range(30):
        texts[step] = [7, 8, 9, *random.integers(290, size=14).tolist()][: random.choice([1, 1, 1, 4, 17])]
        while sum(map(len, texts.values())) > shared.capacity:
            del texts[random.choice(list(texts))]
        for text, logits in zip(texts.values(), shared.logits_of(texts), strict=True):
            if step % 3 == 0:
                np.testing.assert_allclose(logits, alone.logits(text), atol=1e-4 * abs(logits).max())
            text.append(int(random.integers(290)))
    assert set(shared._programs) == {1, BATCH, 48}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"prompt": "cat " * 200}, 413, "tokens in its prompt, and the limit is 159"),
        ({"prompt": "a", "n": 2}, 422, "n: the server lacks"),
        ({"prompt": "a", "functions": [{"name": "f"}]}, 422, "functions: "),
        ({"prompt": "a", "presence_penalty": 0.5}, 422, "presence_penalty: "),
        ({"messages": [{"role": "robot", "content": "a"}]}, 422, "expected a 'role' among"),
    ],
)
def test_what_it_cannot_do_is_refused_before_a_stream_begins(served, body, status, words):
    path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    assert words in message(served[0].post(path, json=body | {"stream": True}), status)


@pytest.mark.slow
def test_the_page_writes(served, browser):  # noqa: F811
    (page := Page(browser)).open(served[0])
    assert page.submit("the cat", then="output")[0].get_attribute("textContent")
    assert page.all("#route")[0].text == "POST /v1/chat/completions" and browser.get_log("browser") == []
