"""Times `cltrain serve` beside onnxruntime behind the same framework, with one sample in each request.

python -m tests.benchmarks.serving [resnet18] [minilm] [smollm] [--seconds 6] [--clients 32] [--device cpu]

onnxruntime runs once with all cores for each request, and once with a core for each. The better counts.
On a GPU, and for the language model, cltrain runs alone. The last lines are rows for docs/serving.md.
"""

import argparse
import base64
import io
import itertools
import json
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from PIL import Image
from urllib3 import encode_multipart_formdata

from tests.benchmarks.imported import write_resnet18
from tests.serve.servers import started

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "my card has not arrived and I would like to know when the bank will send a new one".split()  # noqa: SIM905


def resnet18(folder, options):
    """The model for each side, and requests: JPEGs of 500 x 375. The weights are random."""
    if not (file := folder / "resnet18.onnx").exists():
        write_resnet18(file)
    generator, requests = np.random.default_rng(0), []
    for _ in range(16):
        pixels = Image.fromarray(generator.integers(256, size=(48, 64, 3), dtype=np.uint8))
        pixels.resize((500, 375)).save(content := io.BytesIO(), "JPEG", quality=90)
        body, kind = encode_multipart_formdata({"file": ("a.jpg", content.getvalue())})
        requests.append(("/predict", body, {"Content-Type": kind}))
    return file, [file], requests


def minilm(folder, options):
    """Texts of 5 to 40 words. onnxruntime gets PyTorch's export."""
    from huggingface_hub import snapshot_download

    source = Path(options.minilm or snapshot_download(MINILM, allow_patterns=["*.json", "*.safetensors"]))
    if not (file := folder / "minilm.onnx").exists() and options.device == "cpu":
        export_encoder(source, file)
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(WORDS, generator.integers(5, 41))) for _ in range(64)]
    bodies = [json.dumps({"input": text, "encoding_format": "base64"}).encode() for text in texts]
    return f"hf:{source}", [file, source / "tokenizer.json"], [("/v1/embeddings", x, {}) for x in bodies]


def smollm(folder, options):
    """Each request asks for 16 tokens."""
    prompts = [" ".join(WORDS[n % 12 :][: 4 + n % 5]) for n in range(60)]
    bodies = [json.dumps({"prompt": x, "max_tokens": 16, "temperature": 0}).encode() for x in prompts]
    return f"hf:{options.smollm}", [], [("/v1/completions", x, {}) for x in bodies]


def export_encoder(source, file):
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = AutoModel.from_pretrained(source)

        def forward(self, ids):
            return self.body(input_ids=ids).last_hidden_state

    axes, ids = {"ids": {0: "batch", 1: "length"}}, torch.ones(1, 9, dtype=torch.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Encoder().eval(), (ids,), file, input_names=["ids"], dynamic_axes=axes, dynamo=False
        )


def answer(connection, request):
    connection.request("POST", *request)
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return content


def numbers(url, requests):
    """Of the first answers, to show that both sides compute the same."""
    connection = HTTPConnection(url.removeprefix("http://"))
    for found in (json.loads(answer(connection, request)) for request in requests[:8]):
        if "data" in found:
            yield np.frombuffer(base64.b64decode(found["data"][0]["embedding"]), "<f4")
        else:
            yield [float(found["predictions"][0][key]) for key in ("prediction", "probability")]


def measure(url, requests, clients, seconds):
    """Requests a second, and the median and 99th percentile in ms. It first warms up for a while."""
    start = time.perf_counter() + seconds / 5

    def client(number):
        connection, times = HTTPConnection(url.removeprefix("http://")), []
        for request in itertools.islice(itertools.cycle(requests), 2 * number, None):
            began = time.perf_counter()
            answer(connection, request)
            if (ended := time.perf_counter()) > start + seconds:
                return times
            times += [ended - began] * (ended > start)

    with ThreadPoolExecutor(clients) as pool:
        times = [each for own in pool.map(client, range(clients)) for each in own]
    return len(times) / seconds, *np.percentile(times or [np.nan], [50, 99]) * 1000


def compare(name, folder, options):
    """Gives the table's rows."""
    model, files, requests = MODELS[name](folder, options)
    sides = {"cltrain": ("cltrain", "serve", model, "--port", 0, "--device", options.device, "--json")}
    if files and options.device == "cpu":
        for setting, threads in {"all cores": 0, "a core each": 1}.items():
            sides[f"onnxruntime, {setting}"] = (
                "tests.benchmarks.serving_peer",
                files[0],
                threads,
                *files[1:],
            )
    figures, answers = {1: [], options.clients: []}, []
    for side, (module, *words) in sides.items():
        began = time.perf_counter()
        with started(*words, module=module) as (_, url):
            print(f"{name}: {side} is ready after {time.perf_counter() - began:.0f} s", flush=True)
            answers.append(list(numbers(url, requests)) if files else [])
            for clients, found in figures.items():
                found.append(measure(url, requests, clients, options.seconds))
                text = "{:7.1f} requests/s, median {:6.1f} ms, 99th percentile {:6.1f} ms".format(*found[-1])
                print(f"{name}: {side:24} {clients:2} at once: {text}", flush=True)
        np.testing.assert_allclose(answers[-1], answers[0], atol=1e-3)
    for clients, (own, *peers) in figures.items():
        pairs = zip(own, *sorted(peers)[-1:], strict=True)
        rates, *times = (" / ".join(f"{x:.1f}" for x in pair) for pair in pairs)
        ratio = [f"{own[0] / max(peers)[0]:.2f}"] if peers else []
        yield f"| {' | '.join([TITLES[name], str(clients), rates, *ratio, *times])} |"


MODELS = {"resnet18": resnet18, "minilm": minilm, "smollm": smollm}
TITLES = {"resnet18": "ResNet-18", "minilm": "MiniLM", "smollm": "SmolLM2-135M"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "minilm"])
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--minilm", help="A folder with the model's files, in the place of the Hub's.")
    parser.add_argument("--smollm", default=SMOLLM, help="The same for the language model.")
    parser.add_argument("--folder", help="Where to keep the ONNX files for the next run.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        kept = Path(arguments.folder or temporary)
        print(*[row for each in arguments.models for row in compare(each, kept, arguments)], sep="\n")
