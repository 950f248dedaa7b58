"""Tiny random language models in transformers' own folders, and corpora for them."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

WORDS = [
    "the",
    "cat",
    "dog",
    "sat",
    "ran",
    "on",
    "under",
    "a",
    "mat",
    "tree",
    "née",
    "猫",
    "and",
    "then",
    "slept",
]
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_LLAMA = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA |= {"num_key_value_heads": 2, "max_position_embeddings": 160}
_SLOWED = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
_SLOWED |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 128}
KINDS = {
    "gpt2": ("gpt2", {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 160, "resid_pdrop": 0}),
    "llama": ("llama", _LLAMA | {"tie_word_embeddings": True}),
    "llama3": ("llama", _LLAMA | {"head_dim": 8, "rope_parameters": _SLOWED}),
    "qwen2": ("qwen2", _LLAMA | {"vocab_size": 320}),
}


def sentences(count, seed=0):
    draw = np.random.default_rng(seed)
    return [" ".join(draw.choice(WORDS, draw.integers(2, 7))) for _ in range(count)]


def chats(count, seed=0):
    pairs = zip(sentences(count, seed), sentences(count, seed + 1), strict=True)
    return [[{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b in pairs]


def orders():
    """Model-written sentences, each with the line of a ticket that answers it."""
    asks = [
        "Please send {n} {x} to {c}.",
        "We need {n} {x} in {c}.",
        "Can {c} get {n} {x}?",
        "{c} ordered {n} {x}.",
    ]
    items = [
        "lamps",
        "chairs",
        "pencils",
        "bicycles",
        "mugs",
        "blankets",
        "kettles",
        "ladders",
        "notebooks",
        "umbrellas",
    ]
    cities = ["Oslo", "Lima", "Cairo", "Denver", "Kyoto", "Porto", "Perth", "Accra", "Quito", "Turin"]
    every, draw = [*product(asks, items, cities)], np.random.default_rng(0)
    for ask, item, city in (every[row] for row in draw.permutation(len(every))):
        count = draw.integers(2, 99)
        said = ask.format(n=count, x=item, c=city), f"TICKET | item: {item} | count: {count} | to: {city}"
        yield [{"role": role, "content": x} for role, x in zip(("user", "assistant"), said, strict=True)]


def write_chats(path, conversations):
    Path(path).write_text("".join(json.dumps({"messages": each}) + "\n" for each in conversations))


def save_language_model(folder, kind, dtype="float32", **changes):
    """Gives transformers' model, in float32."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from tokenizers import ByteLevelBPETokenizer

    tokens = ByteLevelBPETokenizer()
    tokens.train_from_iterator(
        sentences(99), 300, special_tokens=["<|end|>", "<|start|>"], show_progress=False
    )
    family, options = KINDS[kind]
    options = (
        {"vocab_size": tokens.get_vocab_size(), "eos_token_id": 0, "bos_token_id": 0} | options | changes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **options)
    )
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
        weight.data = weight.data.to(getattr(torch, dtype))
    model.save_pretrained(folder)
    tokens.save(f"{folder}/tokenizer.json")
    Path(folder, "tokenizer_config.json").write_text(
        json.dumps({"chat_template": TEMPLATE, "eos_token": "<|end|>"})
    )
    return model.float().eval()
