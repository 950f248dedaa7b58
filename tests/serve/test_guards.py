"""Who is answered, what is refused, and what is never opened."""

import json
import random
import socket
import tempfile
import threading
from http.client import HTTPResponse
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from PIL import Image

from cltrain.data.images import decode
from cltrain.experiment.config import load_experiment
from cltrain.serve import limits
from tests.exports import lively_model
from tests.photos import photo
from tests.sales import write_table
from tests.series import tables as series
from tests.serve import kinds
from tests.serve.servers import message, serving

ROW = {"area": 50, "country": "DE", "shop": "00003", "sold": "2023-05-01"}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8000"])
def test_the_loopback_s_names_are_answered(client, host):
    assert client.get("/health", headers={"Host": host}).json() == {"ready": True}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
    ],
)
def test_other_names_are_not(client, headers):
    assert "--allow-host" in message(client.post("/predict", json={"rows": [ROW]}, headers=headers), 403)


def test_allowed_names(prices):
    with serving(prices, hosts=["Models.test:8080"]) as client:
        assert client.get("/", headers={"Host": "models.test", "Origin": "https://models.test"}).ok
        assert not client.get("/", headers={"Host": "more.models.test"}).ok


def test_a_key_guards_all_that_tells_of_the_model(prices):
    with serving(prices, key="secret") as client:
        assert client.get("/health").ok and client.get("/").ok
        for given in ("", "secret", "Bearer", "Bearer secre", "Basic secret", "Bearer sécret"):
            client.headers["Authorization"] = given
            assert "CLTRAIN_API_KEY" in client.refusal(401, rows=[ROW])
            assert client.get("/openapi.json").status_code == client.get("/v1/models").status_code == 401
        client.headers.update({"Authorization": "bearer secret", "Host": "other.test"})
        assert client.predict(rows=[ROW])


@pytest.mark.parametrize("key", [None, " "])
def test_another_address_needs_a_key(cli, prices, monkeypatch, key):
    monkeypatch.setattr("cltrain.serve.running.listen", lambda *_: pytest.fail("it would listen"))
    monkeypatch.setenv("CLTRAIN_API_KEY", key) if key else monkeypatch.delenv("CLTRAIN_API_KEY", False)
    assert "CLTRAIN_API_KEY" in cli("serve", prices, "--host", "0.0.0.0", status=2).err


def test_a_port_in_use(cli, prices, client):
    assert "Choose another --port" in cli("serve", prices, "--port", client.address[1], status=1).err


def test_no_path_or_url_is_opened(monkeypatch, tmp_path):
    model, _ = kinds.listings()
    private, opened, opening = photo(tmp_path / "private.png"), [], decode._opened
    monkeypatch.setattr(decode, "_opened", lambda path, **more: opened.append(path) or opening(path, **more))
    monkeypatch.setattr(tempfile, "tempdir", str((tmp_path / "temporary").absolute()))
    Path("temporary").mkdir()
    Path("abcd").write_bytes(private.read_bytes())  # Its name is valid base64.
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(model) as client:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        row = {"the text": "a", "size": 1}
        for value in (str(private), "private.png", "../private.png", private.as_uri(), url, "abcd", 5):
            for column in ("photo", " PHOTO"):
                assert column in client.refusal(422, rows=[row | {column: value}])
        assert "`rows`" in client.refusal(422, write_table("t.csv", [row | {"photo": private}]))
        assert "`rows`" in client.refusal(422, arrays={"photo": [str(private)], "the text": "a", "size": 1})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert opened and all(Path(path).is_relative_to(tempfile.tempdir) for path in opened)
    assert not any(Path("temporary").iterdir())


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 422, "Invalid JSON"),
        (b"\xff\xd8\xff", 422, "A file must come as a part of a form"),
        (b'{"rows": [', 422, "Invalid JSON"),
        (b"[" * 5000, 422, "recursion limit"),
        (b'{"rows": [{"area": "\\ud800"}]}', 422, "Invalid JSON"),
        ([ROW], 422, "should be an object"),
        ({"row": [ROW]}, 422, "row: expected one of the keys rows, texts, arrays"),
        ({"rows": []}, 422, "at least 1"),
        ({"rows": [3]}, 422, "rows.0"),
        ({"rows": [{"area": 1}]}, 422, "needs the columns 'country', 'shop', 'sold'"),
        ({"rows": [{}]}, 422, "needs the columns"),
        ({"rows": [ROW | {"area": [1]}]}, 422, "'area' in row 0: expected a number"),
        ({"texts": ["a"]}, 422, "this model takes `rows`"),
        ({"rows": [ROW], "texts": ["a"]}, 422, "Found rows and texts"),
        ({"rows": [{}] * 10_001}, 413, "10,001 rows, and the limit is 10,000"),
        ({"rows": [{str(n): 1} for n in range(1100)]}, 413, "cells"),
        ({"rows": [ROW | {"country": "a" * 100_001}]}, 413, "100,001 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bodies_that_are_refused(client, body, status, words):
    body = body if isinstance(body, bytes) else json.dumps(body)
    assert words in message(client.post("/predict", data=body), status)


def test_json_as_windows_saves_it(client):
    assert client.post("/predict", data=json.dumps({"rows": [ROW]}).encode("utf-8-sig")).ok


def test_forms_that_are_refused(client):
    def sent(content, name="t.csv", part="file"):
        return client.post("/predict", files=[(part, (name, content))])

    assert "Save it as CSV" in message(sent(b"PK\x03\x04", "t.xlsx"), 422)
    assert "10,001 rows" in message(sent(b"a\n" * 10_002), 413)
    assert message(sent(b"a,b\n1,2\n", "../t.csv"), 422).startswith("../t.csv")
    assert "-F file=@" in message(sent(b"a", part="image"), 422)
    assert "257 files" in message(client.post("/predict", files=[("file", ("a", b"a"))] * 257), 413)
    broken = {"Content-Type": "multipart/form-data; boundary=b"}
    assert message(client.post("/predict", data=b"--c\r\nno", headers=broken), 422)
    assert "/openapi.json" in message(client.get("/predict"), 405)


def test_photos_and_arrays_that_are_refused(monkeypatch):
    model, [good, *_] = kinds.photos()
    Path("cut.jpg").write_bytes(good.read_bytes()[:-40])
    Path("notes.txt").write_text("no photo")
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    Image.new("1", (12_000, 12_000)).save("huge.png")
    with serving(model) as client:
        for name in ("cut.jpg", "notes.txt", "objects.npy"):
            assert client.refusal(422, good, name).startswith(f"{name}: ")
        assert "144,000,000 pixels" in client.refusal(413, "huge.png")
        assert "(samples, 8, 8, 3)" in client.refusal(422, arrays=[[1, 2]])
        assert "real numbers" in client.refusal(422, arrays=[str(good)])
        assert "list of samples" in client.refusal(422, arrays=str(good))
        monkeypatch.setattr(client.service, "most_samples", 2)
        assert "the limit is 2" in client.refusal(413, good, good, good)


def test_a_mistyped_year_does_not_fill_the_memory():
    """Where a missing row means zero, every series goes on for as long as any other."""
    series.write(rows := series.sales(40))
    lively_model(load_experiment(series.configure(f"{series.SALES}, gaps: zero")))
    with serving(kinds.MODEL) as client:
        late = rows[0] | {"store": "west", "day": "9023-01-02"}
        assert "over 4,194,304 values. Correct any mistyped time" in client.refusal(422, rows=[*rows, late])


def begun(client, headers, body=b"", path="/predict"):
    connection = socket.create_connection(client.address, 30)
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode() + body)
    return connection


def answer(connection):
    with connection, HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read().decode()


def test_a_large_body_is_refused_before_it_is_read(client, monkeypatch):
    status, text = answer(begun(client, f"Content-Length: {limits.MOST_BYTES + 1}"))
    assert status == 413 and "33,554,433 bytes" in text
    monkeypatch.setattr(limits, "MOST_BYTES", 100)
    assert answer(begun(client, "Transfer-Encoding: chunked", b"65\r\n" + b" " * 101 + b"\r\n"))[0] == 413


def test_a_body_that_stalls(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    assert answer(begun(client, "Content-Length: 9", b"{"))[0] == 408


def test_a_full_queue_refuses_and_recovers(client, monkeypatch):
    entered, go_on, predict = threading.Event(), threading.Event(), client.service.predict
    monkeypatch.setattr(client.service, "predict", lambda *x: (entered.set(), go_on.wait(30)) and predict(*x))
    body = json.dumps({"rows": [ROW]}).encode()
    waiting = begun(client, f"Content-Length: {len(body)}", body)
    assert entered.wait(30)
    for name, limit in (("MOST_QUEUED_BYTES", len(body) + 1), ("MOST_REQUESTS", 1)):
        monkeypatch.setattr(limits, name, limit)
        assert f"queue is full, at its limit of {limit} " in client.refusal(503, rows=[ROW])
    assert client.get("/health").ok
    go_on.set()
    assert answer(waiting)[0] == 200
    assert client.predict(rows=[ROW])


def test_changed_bodies_get_an_answer_or_a_refusal(client):
    generator, statuses = random.Random(0), set()
    odd = [
        None,
        True,
        -1,
        1e308,
        10**400,
        "",
        "\0",
        "1,5",
        "9999-99-99",
        "5%",
        "0:01",
        "\u202e",
        [],
        {},
        float("nan"),
    ]
    for _ in range(60):
        rows = [{name: generator.choice([x, x, *odd]) for name, x in ROW.items()} for _ in range(2)]
        statuses.add(client.post("/predict", data=json.dumps({"rows": rows})).status_code)
    assert statuses == {200, 422}


def test_the_schema_describes_the_rows(client):
    post = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    schema = post["requestBody"]["content"]["application/json"]["schema"]
    assert list(schema["properties"]["rows"]["items"]["properties"]) == list(ROW)
    jsonschema.validate({"rows": [ROW]}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"rows": [ROW | {"area": []}]}, schema)
