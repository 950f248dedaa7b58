"""PyTorch's functions on channels-last data and weights in Keras's layouts.

Each twin takes the `torch` module, the input, and the weights by the end of their names.
"""


def channels_first(twin):
    """For a twin that takes `torch.nn.functional` and channels-first data."""
    return lambda t, x, w: twin(t.nn.functional, x.movedim(-1, 1), w).movedim(1, -1)


def functional(name, *arguments, **options):
    return lambda t, x, w: getattr(t.nn.functional, name)(x, *arguments, **options)


def spatial(name, *arguments, **options):
    return channels_first(lambda F, x, w: getattr(F, name)(x, *arguments, **options))


def conv(pads=(0, 0, 0, 0), **options):
    """`pads` are (left, right, top, bottom)."""
    return channels_first(
        lambda F, x, w: F.conv2d(F.pad(x, pads), w["kernel"].permute(3, 2, 0, 1), w.get("bias"), **options)
    )


def conv1d(pads, **options):
    return channels_first(
        lambda F, x, w: F.conv1d(F.pad(x, pads), w["kernel"].permute(2, 1, 0), w.get("bias"), **options)
    )


def depthwise(**options):
    def twin(F, x, w):
        kernel = w["kernel"].flatten(2).permute(2, 0, 1)[:, None]
        return F.conv2d(x, kernel, w.get("bias"), groups=x.shape[1], **options)

    return channels_first(twin)


def transposed(**options):
    return channels_first(
        lambda F, x, w: F.conv_transpose2d(x, w["kernel"].permute(3, 2, 0, 1), w.get("bias"), **options)
    )


def attention_weights(t, w, prefix=""):
    """As `torch.nn.MultiheadAttention` names and holds them."""
    parts = ("query", "key", "value")
    return {
        "in_proj_weight": t.cat([w[f"{prefix}{part}/kernel"].flatten(1).T for part in parts]),
        "in_proj_bias": t.cat([w[f"{prefix}{part}/bias"].flatten() for part in parts]),
        "out_proj.weight": w[f"{prefix}attention_output/kernel"].flatten(0, 1).T,
        "out_proj.bias": w[f"{prefix}attention_output/bias"],
    }


def attention(t, x, w, heads, memory=None, **options):
    module = t.nn.MultiheadAttention(x.shape[-1], heads, batch_first=True)
    memory = x if memory is None else memory
    return t.func.functional_call(module, attention_weights(t, w), (x, memory, memory), options)[0]


def encoder(t, x, w, heads, padding=None, **options):
    inner = w["feedforward_intermediate_dense/bias"].numel()
    module = t.nn.TransformerEncoderLayer(x.shape[-1], heads, inner, 0, batch_first=True, **options)
    held = {
        f"self_attn.{key}": value for key, value in attention_weights(t, w, "self_attention_layer/").items()
    }
    for theirs, ours in [
        ("linear1", "feedforward_intermediate_dense"),
        ("linear2", "feedforward_output_dense"),
    ]:
        held |= {f"{theirs}.weight": w[f"{ours}/kernel"].T, f"{theirs}.bias": w[f"{ours}/bias"]}
    for theirs, ours in [("norm1", "self_attention_layer_norm"), ("norm2", "feedforward_layer_norm")]:
        held |= {f"{theirs}.weight": w[f"{ours}/gamma"], f"{theirs}.bias": w[f"{ours}/beta"]}
    return t.func.functional_call(module, held, (x,), {"src_key_padding_mask": padding})


def masked_encoder(t, x, w):
    """Embedding, an encoder, and the mean of the steps that are no padding."""
    real = (x > 0)[..., None]
    return (encoder(t, w["embeddings"][x.long()], w, 2, padding=x == 0) * real).sum(1) / real.sum(1)


def masked_batch_norm(t, x, w):
    """Embedding, batch norm over the steps that are no padding, and their largest values."""
    vectors, real = w["embeddings"][x.long()], x > 0
    normalised = t.nn.functional.batch_norm(vectors[real], None, None, w["gamma"], w["beta"], True)
    return t.stack([sample.amax(0) for sample in normalised.split(real.sum(1).tolist())])


def piecewise_linear(places):
    def twin(t, x, w):
        parts = [x]
        for place, edges, table in zip(places, w["edges"], w["embeddings"], strict=True):
            lengths = edges.diff()
            filled = ((x[:, place, None].detach() - edges[:-1]) / lengths).clamp(0, 1)
            parts.append((filled - 0.5)[:, lengths > 0] @ table[lengths > 0])
        return t.cat(parts, 1)

    return twin


def ensemble_head(t, x, w):
    members = zip(x.unbind(1), w["kernel"], w["bias"], strict=True)
    return t.stack([t.nn.functional.linear(*each) for each in members]).mean(0)
