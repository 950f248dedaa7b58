"""Language models: GPT-2, and Llama with its kin."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.interop.huggingface.families.base import Activation, Count, Depth, Family, Layers, Rate
from cltrain.interop.huggingface.hub import Settings
from cltrain.nn.blocks import Architecture


class _Decoder(Settings):
    vocab_size: Count
    tie_word_embeddings: bool = False


class Decoder(Family):
    table: ClassVar[str]
    """The name of the tokens' embedding."""

    @property
    @abstractmethod
    def config(self) -> Any: ...

    @property
    @abstractmethod
    def most_tokens(self) -> int: ...

    def embedding(self, **options: Any) -> dict[str, Any]:
        return {
            "embedding": {"input_dim": self.config.vocab_size, "output_dim": self.config.width, **options}
        }

    def head(self, classes: int) -> Layers:
        raise InputError(
            f"{self.files.source} is a {self.title} with a classifier, which cltrain does not read."
        )

    def architecture(self, head: Any = ()) -> Architecture:
        own = {"share_weights": self.table} if self.config.tie_word_embeddings else {"name": "lm_head"}
        more = {"language_head": [self.embedding(reverse=True, **own)], "settings": self.files.config}
        return super().architecture(head).model_copy(update=more)

    @classmethod
    @abstractmethod
    def tensors(cls, weights: Mapping[str, Array]) -> dict[str, Array]:
        """Our weights as transformers' files hold them."""

    @classmethod
    def full_key(cls, weight: str) -> str:
        return cls.wrapper * (not weight.startswith("lm_head")) + cls.key(weight)


def _matrix(name: str, array: Array) -> Array:
    """Without attention's axis of heads."""
    if name.endswith("attention_output/kernel"):
        return array.reshape(-1, array.shape[-1])
    return (
        array.reshape(-1)
        if name.endswith("bias")
        else array.reshape(len(array), -1)
        if array.ndim > 2
        else array
    )


class _Gpt2Config(_Decoder):
    width: Count = Field(768, alias="n_embd")
    n_layer: Depth = 12
    n_head: Count = 12
    n_inner: Count | None = None
    n_positions: Count = 1024
    activation_function: Activation = Field("gelu_new", validate_default=True)
    layer_norm_epsilon: PositiveFloat = 1e-5
    resid_pdrop: Rate = 0.1
    embd_pdrop: Rate = 0.1
    attn_pdrop: Rate = 0.1
    tie_word_embeddings: bool = True
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False
    add_cross_attention: Literal[False] = False


class Gpt2(Decoder):
    """Its files hold kernels as (inputs, outputs), with those of queries, keys and values side by side."""

    title, kinds, wrapper, table = "GPT-2", "gpt2", "transformer.", "wte"
    spare = r"lm_head|h\.\d+\.attn\.(masked_)?bias"
    names: ClassVar = {
        r"ln\.(\d)": r"ln_\1",
        r"attn\.(query|key|value)": "attn.c_attn",
        r"attention_output": "c_proj",
        r"widen": "mlp.c_fc",
        r"narrow": "mlp.c_proj",
    }

    @cached_property
    def config(self) -> _Gpt2Config:
        return self.files.settings(_Gpt2Config)

    @property
    def most_tokens(self) -> int:
        return self.config.n_positions

    def body(self) -> Layers:
        config = self.config
        layer = {
            "heads": config.n_head,
            "inner": config.n_inner or 4 * config.width,
            "activation": config.activation_function,
            "epsilon": config.layer_norm_epsilon,
            "dropout": config.resid_pdrop,
            "attention_dropout": config.attn_pdrop,
        }
        return [
            self.embedding(first_id=1, name="wte"),
            {"position_embedding": {"length": config.n_positions, "name": "wpe"}},
            {"dropout": config.embd_pdrop},
            *({"gpt.layer": layer | {"name": f"h_{n}"}} for n in range(config.n_layer)),
            {"layer_norm": {"epsilon": config.layer_norm_epsilon, "name": "ln_f"}},
        ]

    def read(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        keys, unused = self.match(list(shapes))
        flat = {name: _matrix(name, np.broadcast_to(0, shape)).shape for name, shape in shapes.items()}
        whole = {
            keys[name]: (*x[:-1], x[-1] * (3 if "c_attn" in keys[name] else 1)) for name, x in flat.items()
        }
        stored, weights = self.files.tensors.read({key: key for key in whole}, whole, unused), {}
        for name, shape in shapes.items():
            array, part = stored[keys[name]], re.search("/(query|key|value)/", name)
            array = np.split(array, 3, -1)[["query", "key", "value"].index(part[1])] if part else array
            weights[name] = np.ascontiguousarray(array).reshape(shape)
        return weights

    @classmethod
    def tensors(cls, weights: Mapping[str, Array]) -> dict[str, Array]:
        parts: dict[str, list[Array]] = {}
        for name in sorted(weights, key=lambda name: "/query/" not in name and 1 + ("/value/" in name)):
            parts.setdefault(cls.full_key(name), []).append(_matrix(name, weights[name]))
        return {key: np.concatenate(each, -1) for key, each in parts.items()}


class _Rope(Settings):
    rope_theta: PositiveFloat | None = None
    rope_type: Literal["default", "linear", "llama3"] = Field("default", alias="type")
    factor: PositiveFloat = 1
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    original_max_position_embeddings: Count = 8192
    partial_rotary_factor: Literal[1] = 1


class _LlamaConfig(_Decoder):
    width: Count = Field(alias="hidden_size")
    intermediate_size: Count
    num_hidden_layers: Depth
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    hidden_act: Activation = "silu"
    rms_norm_eps: PositiveFloat = 1e-6
    rope_theta: PositiveFloat = 10_000
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None
    """transformers 5 has the last two in this one."""
    attention_bias: bool = False
    mlp_bias: Literal[False] = False
    use_sliding_window: Literal[False] = False

    def rotary(self, width: int) -> float | list[float]:
        rope = self.rope_parameters or self.rope_scaling or _Rope.model_validate({})
        base = rope.rope_theta or self.rope_theta
        if rope.rope_type == "default":
            return base
        frequencies = base ** (-np.arange(0, width, 2) / width)
        turns = rope.original_max_position_embeddings * frequencies / math.tau
        # Llama 3 slows only the waves that turn a few times within its first context.
        kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1]) * (
            rope.rope_type == "llama3"
        )
        return [*map(float, frequencies * (kept + (1 - kept) / rope.factor))]


class Llama(Decoder):
    title, kinds, wrapper, table = "Llama, Qwen2", "llama|qwen2", "model.", "embed_tokens"
    spare = r"lm_head|.*rotary_emb"
    names: ClassVar = {
        r"attn\.(q)uery|attn\.(k)ey|attn\.(v)alue": r"attn.\1\2\3_proj",
        r"attention_output": "o_proj",
        r"widen\.linear_kernel": "mlp.up_proj.weight",
        r"widen": "mlp.gate_proj",
        r"narrow": "mlp.down_proj",
        r"\.scale$": ".weight",
    }

    @cached_property
    def config(self) -> _LlamaConfig:
        return self.files.settings(_LlamaConfig)

    @property
    def most_tokens(self) -> int:
        return self.config.max_position_embeddings

    def body(self) -> Layers:
        config = self.config
        head_width = config.head_dim or config.width // config.num_attention_heads
        layer = {
            "heads": config.num_attention_heads,
            "shared_heads": config.num_key_value_heads,
            "head_width": head_width,
            "inner": config.intermediate_size,
            "rotary": config.rotary(head_width),
            "activation": config.hidden_act,
            "epsilon": config.rms_norm_eps,
            "bias": config.attention_bias or self.kind == "qwen2",
            "output_bias": config.attention_bias and self.kind != "qwen2",
        }
        return [
            self.embedding(first_id=1, name=self.table),
            *({"llama.layer": layer | {"name": f"layers_{n}"}} for n in range(config.num_hidden_layers)),
            {"rms_norm": {"epsilon": config.rms_norm_eps, "name": "norm"}},
        ]

    @classmethod
    def tensors(cls, weights: Mapping[str, Array]) -> dict[str, Array]:
        return {
            cls.full_key(k): _matrix(k, x).T if k.endswith("kernel") else _matrix(k, x)
            for k, x in weights.items()
        }
