"""Tiny random models in the folders that transformers and timm write."""

import functools
import http.server
import json
import re
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cltrain.experiment.config import parse_stored
from cltrain.interop.huggingface.backbone import read_weights
from cltrain.interop.huggingface.families import family_of
from cltrain.interop.huggingface.hub import Repository
from cltrain.nn.building.tree import Input
from cltrain.nn.network import Network

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghij", "##s", "good", "bad", "film", "very"]
PIXELS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3], "resample": 3}
PIXELS |= {"size": {"shortest_edge": 36}, "do_center_crop": True, "crop_size": {"height": 32, "width": 32}}
_LAYERS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": 18}
_BERT = (
    _TEXT | _LAYERS | {"intermediate_size": 12, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
)
_STAGES = {"hidden_sizes": [4, 8, 12, 16], "depths": [1, 2, 1, 1]}
CONFIGS = {
    "bert": _BERT,
    "distilbert": _TEXT
    | {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12, "dropout": 0, "attention_dropout": 0},
    "roberta": _BERT | {"type_vocab_size": 1, "hidden_act": "gelu_new"},
    "xlm-roberta": _BERT,
    "vit": _LAYERS | {"intermediate_size": 12, "image_size": 32, "patch_size": 8},
    "dinov2": _LAYERS | {"mlp_ratio": 2, "image_size": 49, "patch_size": 7},
    "resnet": _STAGES | {"embedding_size": 6},
    "resnet basic": _STAGES | {"embedding_size": 4, "layer_type": "basic"},
    "convnext": _STAGES,
}


def shaken(model):
    """Unlike initial values, these tell a bias or a statistic that is left out."""
    import torch

    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            spread = 0.05 if "running" in name else 0.5 / tensor[0].numel() ** 0.5 if tensor.ndim > 1 else 0.1
            tensor += torch.randn(tensor.shape, generator=generator) * spread
    return model.eval()


def save_tiny(kind, folder, head=False, **options):
    import torch
    import transformers as t

    torch.manual_seed(0)
    config = t.AutoConfig.for_model(kind.split()[0], **CONFIGS[kind] | options)
    is_text = "vocab_size" in CONFIGS[kind]
    classifier = t.AutoModelForSequenceClassification if is_text else t.AutoModelForImageClassification
    model = shaken((classifier if head else t.AutoModel).from_config(config))
    model.save_pretrained(folder)
    _write_preprocessing(folder, is_text)
    return model


def write_model(kind, folder):
    """A `bert`, `dinov2` or `resnet` without PyTorch, whose start-up takes longer than most tests."""
    from safetensors.numpy import save_file

    is_text, folder = kind == "bert", Path(folder)
    config = CONFIGS["resnet basic" if kind == "resnet" else kind] | {"layer_norm_eps": 1e-6}
    config |= {"num_hidden_layers": 1, "hidden_dropout_prob": 0.1}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": kind}))
    _write_preprocessing(folder, is_text)
    save_file({}, folder / "model.safetensors")
    network = body_of(folder, (4,) if is_text else (32, 32, 3), is_text, read=False)[0]
    shapes, generator = (
        {k.removeprefix("body."): x for k, x in network.shapes.items()},
        np.random.default_rng(0),
    )
    tensors = {}
    for name, key in family_of(Repository(folder)).match(list(shapes))[0].items():
        shape = shapes[name]
        if "kernel" in name:
            shape = (8, 8) if len(shape) == 3 else (shape[-1], shape[-2], *shape[:-2])
        tensors[key] = (generator.normal(size=shape) * 0.2 + name.endswith(("gamma", "variance"))).astype(
            "f4"
        )
    save_file(tensors, folder / "model.safetensors")


def _write_preprocessing(folder, is_text):
    if is_text:
        Path(folder, "vocab.txt").write_text("\n".join(WORDS))
        Path(folder, "tokenizer_config.json").write_text('{"do_lower_case": true}')
    else:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(PIXELS))


def body_of(weights, shape, is_text, read=True):
    """The network of `pretrained` alone, and its weights. A text's ids are the tokenizer's plus one."""
    config = parse_stored(
        json.dumps({"model": [{"pretrained": {"weights": str(weights), "name": "body"}}]}), "x"
    )
    given = Input(shape, "int32", vocabulary=2) if is_text else Input(shape)
    network = Network(config.model, {}, {"input": given}, {"output": 1})
    return network, read and read_weights(network.backbones[0], network.shapes)


@contextmanager
def serving(files, monkeypatch, tmp_path):
    """A Hub on this machine, with these files as us/small. It lists what it is asked for."""
    import huggingface_hub

    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            found = self.content = files.get(re.sub("^/us/small/resolve/(main|0{40})/", "", self.path), b"")
            self.send_response(200 if found else 404)
            headers = {"ETag": f"a{len(found)}", "X-Repo-Commit": "0" * 40, "Content-Length": len(found)}
            for name, value in (headers if found else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

        def log_message(self, *words):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = functools.partial(huggingface_hub.hf_hub_download, endpoint=address, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        locate = functools.partial(huggingface_hub.hf_hub_url, endpoint=address)
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", locate)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield asked
        server.shutdown()
