"""A language model as the folder that transformers loads."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cltrain.checkpoint.base import Base
from cltrain.data.features.tokens import language_of
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.files import replacing
from cltrain.inference.loading import LoadedModel
from cltrain.interop.huggingface.families.decoders import Decoder, Gpt2, Llama
from cltrain.interop.huggingface.hub import FILE, SETTINGS
from cltrain.interop.huggingface.language import Language
from cltrain.nn.building.lora import merged_weights
from cltrain.spec.problems import fold

_MARK = "cltrain_export"


def write_hf_folder(model: LoadedModel, folder: Path) -> None:
    if (language := language_of(model.schema.features)) is None:
        raise InputError(f"{model.path}: the format hf is for language models. Export this one as onnx.")
    family, settings, weights = _as_published(model, language)
    _check_folder(folder, model)
    tensors = {key: np.ascontiguousarray(x, np.float32) for key, x in family.tensors(weights).items()}
    smaller = Base.of(tensors)
    assert smaller
    # transformers loads all in one type, which must not round the merged kernels.
    tensors = dict(smaller.weights) if len({x.dtype for x in smaller.weights.values()}) == 1 else tensors
    dtype, ends = str(next(iter(tensors.values())).dtype), {"eos_token_id": [*language.ends] or None}
    kept = {key: value for key, value in settings.items() if key not in ("_name_or_path", "auto_map")}
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": language.context}
    tokenizer |= {"chat_template": language.template, "clean_up_tokenization_spaces": False}
    texts = {
        "generation_config.json": ends,
        "tokenizer_config.json": tokenizer
        | language.special
        | {"model_input_names": ["input_ids", "attention_mask"]},
        SETTINGS: kept | {"dtype": dtype, "torch_dtype": dtype, _MARK: True},
    }
    files = {name: json.dumps(each, indent=2).encode() for name, each in texts.items()}
    files |= {
        "tokenizer.json": language.tokenizer.encode(),
        FILE: safetensors.numpy.save(tensors, {"format": "pt"}),
    }
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)


def _check_folder(folder: Path, model: LoadedModel) -> None:
    """Only an earlier export is replaced, since another folder may be the model's original."""
    sources = (x.architecture.source for x in model.pipeline.network.backbones if x.architecture)
    if folder.resolve() in (Path(each).resolve() for each in sources):
        raise InputError(
            f"{folder} is what the model started from, and would be overwritten. Name a new folder."
        )
    try:
        folder.mkdir(exist_ok=True)
        settings = folder / SETTINGS
        if any(folder.iterdir()) and not (settings.is_file() and _MARK.encode() in settings.read_bytes()):
            raise InputError(f"{folder} holds other files, which could be overwritten. Name a new folder.")
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}.") from None


def _as_published(
    model: LoadedModel, language: Language
) -> tuple[type[Decoder], dict[str, Any], dict[str, Array]]:
    [first, *others], network = model.checkpoint.config.model, model.pipeline.network
    kind = fold(first if isinstance(first, str) else next(iter(first)))
    weights = {name.partition(".")[2]: x for name, x in merged_weights(model.checkpoint.weights).items()}
    is_whole = not others and network.single is network
    if is_whole and kind == "pretrained" and (found := network.backbones[0].architecture):
        return Gpt2 if found.settings.get("model_type") == "gpt2" else Llama, found.settings, weights
    if not (is_whole and kind == "gpt" and "wte/embeddings" in weights):
        raise InputError(
            f"{model.path}: transformers knows only a model that is one `pretrained` or `gpt` layer."
        )
    # `repeat` counts from 1, and gives a lone layer no number.
    weights = {
        re.sub(r"^h(?:_(\d+))?\.", lambda n: f"h_{int(n[1] or 1) - 1}.", k): x for k, x in weights.items()
    }
    settings = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": len(weights["wte/embeddings"]),
        "n_positions": len(weights["wpe/embeddings"]),
        "n_embd": len(weights["ln_f/gamma"]),
        "n_layer": sum(name.endswith("ln_1/gamma") for name in weights),
        "n_head": weights["h_0.attn/query/kernel"].shape[1],
        **dict.fromkeys(("bos_token_id", "eos_token_id"), language.ends[0]),
    }
    return Gpt2, settings, weights
