"""LoRA needs a pretrained model. This writes one of random weights, in the shape of the benchmark's Llama."""

import json

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

from cltrain.experiment.config import load_experiment
from cltrain.interop.huggingface.language import train_language

VOCABULARY, WIDTH, INNER, HEADS, SHARED_HEADS = 49152, 960, 2560, 15, 5


def _shapes(depth):
    shared = WIDTH // HEADS * SHARED_HEADS
    layer = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (WIDTH,)),
        **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (WIDTH, WIDTH)),
        **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (shared, WIDTH)),
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, WIDTH)),
        "mlp.down_proj": (WIDTH, INNER),
    }
    layers = {f"layers.{n}.{name}": shape for n in range(depth) for name, shape in layer.items()}
    return {"embed_tokens": (VOCABULARY, WIDTH), **layers, "norm": (WIDTH,)}


def with_lora(config, folder, overrides, samples, depth=32):
    """The experiment of the Llama's `config`, but with adapters of rank 8 on a random corpus."""
    random = np.random.default_rng(0)
    noise = random.normal(0, 0.02, 1_000_003).astype(bfloat16)
    weights = {
        f"model.{name}.weight": np.resize(np.roll(noise, n), shape) if shape[1:] else np.ones(shape, bfloat16)
        for n, (name, shape) in enumerate(_shapes(depth).items())
    }
    save_file(weights, folder / "model.safetensors")
    sizes = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": INNER}
    sizes |= {"num_hidden_layers": depth, "num_attention_heads": HEADS, "num_key_value_heads": SHARED_HEADS}
    about = {"model_type": "llama", "tie_word_embeddings": True, "max_position_embeddings": 8192}
    (folder / "config.json").write_text(json.dumps(sizes | about))
    text = " ".join(map(str, random.integers(10_000, size=1024 * samples)))
    (folder / "corpus.txt").write_text(text)
    (folder / "tokenizer.json").write_text(train_language([text], 4096, 1).tokenizer, "utf-8")
    source = {"corpus": {"path": str(folder / "corpus.txt"), "length": 1024}}
    model = [{"pretrained": {"weights": str(folder), "lora": 8}}]
    return load_experiment(
        config, [*overrides, f"data.source={json.dumps(source)}", f"model={json.dumps(model)}"]
    )
