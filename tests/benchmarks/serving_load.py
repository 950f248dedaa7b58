"""Checks that under load each request gets its own right answer or a clear error, and samples the memory.

python -m tests.benchmarks.serving_load [--requests 100000] [--clients 32] [--device cpu]

The model is tiny, and takes a photo, a text and a number. It reads /proc, and so needs Linux.
"""

import argparse
import base64
import contextlib
import json
import math
import random
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from tests.photos import photo
from tests.sales import reviews, write_table
from tests.serve import kinds
from tests.serve.servers import started

ROWS = 2000
MALFORMED = {
    "half of its JSON": (lambda row: json.dumps({"rows": [row]})[:-9], 422, "Invalid JSON"),
    "a missing column": (lambda row: json.dumps({"rows": [{"size": 1}]}), 422, "needs the columns"),
    "a path for a photo": (lambda row: json.dumps({"rows": [row | {"photo": "new/0.png"}]}), 422, "no path"),
    "a broken photo": (lambda row: json.dumps({"rows": [row | {"photo": "abcd"}]}), 422, "not an image"),
    "a long text": (lambda row: json.dumps({"rows": [row | {"the text": "a" * 100_001}]}), 413, "limit"),
}


def prepare(device):
    """Rows that all differ, each with what `predict` gives for it. One in ten has a photo."""
    model, _ = kinds.listings()
    rows = [
        {"size": n / 33, "the text": x["review"]}
        | {"photo": "" if n % 10 else photo(Path(f"new/{n}.png"), size=(12, 20))}
        for n, x in enumerate(reviews(ROWS))
    ]
    command = [sys.executable, "-m", "cltrain", "predict", model, write_table("new.csv", rows), "--json"]
    printed = subprocess.run([*command, "--device", device], capture_output=True, check=True).stdout
    for row in rows:
        row["photo"] = row["photo"] and base64.b64encode(row["photo"].read_bytes()).decode()
    return model, list(zip(rows, json.loads(printed)["predictions"], strict=True))


def is_right(found, expected, label):
    def agrees(a, b):
        return math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-4) if isinstance(b, float) else a == b

    return found["id"] == label and all(agrees(found[x], expected[x]) for x in expected.keys() - {"input"})


def cut_off(port, body, generator):
    """In its header, in its body, or before its answer; by closing or by a reset."""
    whole = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(whole[: generator.choice([len(whole), generator.randrange(len(whole))])])
        if generator.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def exchange(connection, cases, number):
    """What kind of request this number is, and whether it got what it should."""
    generator = random.Random(number)
    chosen, draw = generator.sample(cases, generator.choice([1, 1, 1, 3])), generator.random()
    rows = [row | {"id": f"{number}-{place}"} for place, (row, _) in enumerate(chosen)]
    body, kind = json.dumps({"rows": rows}), generator.choice(list(MALFORMED))
    if draw < 0.03:
        cut_off(connection.port, body, generator)
        return "cut off", True
    spoil, status, words = MALFORMED[kind]
    connection.request("POST", "/predict?keep=id", spoil(rows[0]) if draw < 0.1 else body)
    response = connection.getresponse()
    answer = json.loads(response.read())
    if draw < 0.1:
        return kind, response.status == status and words in answer["error"]["message"]
    found = answer.get("predictions", [])
    pairs = zip(found, chosen, rows, strict=False)
    return "sound", len(found) == len(rows) and all(is_right(a, b, row["id"]) for a, (_, b), row in pairs)


def usage(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    kib, threads = (int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in ("VmRSS", "Threads"))
    return f"{kib / 1024:.1f} MiB, {threads} threads, {len([*Path(f'/proc/{pid}/fd').iterdir()])} open files"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model, cases = prepare(options.device)
        (temporary := Path(folder, "temporary")).mkdir()
        words = "serve", model, "--port", 0, "--device", options.device, "--json"
        with started(*words, environment={"TMPDIR": str(temporary)}) as (process, url):
            own, outcomes, began = threading.local(), Counter(), time.perf_counter()

            def connect():
                own.connection = HTTPConnection(url.removeprefix("http://"), timeout=60)

            with ThreadPoolExecutor(options.clients, initializer=connect) as pool:
                numbers = range(options.requests)
                for done, each in enumerate(
                    pool.map(lambda n: exchange(own.connection, cases, n), numbers), 1
                ):
                    outcomes[each] += 1
                    if done % max(options.requests // 10, 1) == 0:
                        print(
                            f"{done:>7,} requests, {time.perf_counter() - began:4.0f} s: {usage(process.pid)}"
                        )
        left = len([*temporary.glob("cltrain-*.*")])
    for (kind, is_fine), count in sorted(outcomes.items()):
        print(f"{count:>7,} {kind}{'' if is_fine else ': WRONG'}")
    print(f"Exit status {process.returncode}; {left} temporary files are left.")
    return int(bool(process.returncode or left or not all(is_fine for _, is_fine in outcomes)))


if __name__ == "__main__":
    sys.exit(main())
