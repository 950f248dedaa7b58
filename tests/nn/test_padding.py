"""A text's result depends neither on its batch, nor on its bucket, nor on what its padding holds."""

import numpy as np
import pytest
import yaml

from cltrain.engine import grad
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.config import parse_experiment
from cltrain.inference.loading import load_model
from cltrain.nn.building.tree import Input
from cltrain.nn.network import Network
from cltrain.training.plan import plan_run
from tests.nn.networks import experiment_of, forward, random_weights
from tests.tiny import fit

LENGTH, WORDS = 32, 11
PADDINGS = ("valid", "same", "causal", 1, [0, 2], [2, 1])
WINDOWS = [
    *(
        f"conv1d: {{filters: 4, kernel_size: {size}, strides: {stride}, padding: {padding}}}"
        for padding in PADDINGS
        for size, stride in ((2, 1), (3, 1), (3, 2), (4, 3))
    ),
    "conv1d: {filters: 4, kernel_size: 2, dilation_rate: 2, padding: same}",
    *(
        f"{kind}: {{pool_size: 3, strides: {stride}, padding: {padding}}}"
        for kind in ("max_pool1d", "avg_pool1d")
        for padding in PADDINGS
        for stride in (1, 2)
    ),
    "max_pool1d: {ceil_mode: true}",
    "avg_pool1d: {pool_size: 3, strides: 2, padding: 1, ceil_mode: true}",
    "avg_pool1d: {padding: 1, count_include_pad: true}",
]
STEPWISE = [
    "multi_head_attention: 2",
    "transformer_encoder: {num_heads: 2, use_causal_mask: true}",
    "batch_norm",
    "layer_norm",
    "group_norm: 2",
    "position_embedding",
    "class_token",
    "pad: {padding: [1, 2], value: 0.5}, conv1d: {filters: 4, kernel_size: 3}",
    "softmax: {axis: 1}",
    "dense: {units: 4, activation: {softmax: {axis: 1}}}",
    "conv1d: {filters: 4, kernel_size: 1, activation: {log_softmax: {axis: 1}}}",
    "residual: [conv1d: {filters: 4, kernel_size: 3, padding: same}, tanh]",
    "slice: {axis: 1, start: -3}",
    "slice: {axis: 1, stop: -1}",
]
ENDINGS = [
    "global_avg_pool",
    "global_max_pool",
    "reduce: {method: sum, axis: 1}",
    "take: 1",
    "take: -1",
    "flatten",
    "reduce: {method: max, axis: -1}, reduce: mean",
    "take: {index: 0, axis: 2}, reduce: mean",
    "layer_norm: {axis: 1}, global_max_pool",
    "reshape: [1, -1, 4], conv2d: {filters: 2, kernel_size: 1}, global_avg_pool",
    "identity: {name: x}, parameter: [1, 4], multi_head_attention: {num_heads: 2, value: x}, flatten",
]


def text_model(layers, length=LENGTH, **options):
    experiment = experiment_of(f"model: [embedding: {{output_dim: 4, name: e}}, {layers}]")
    return Network(experiment.model, {}, {"text": Input((length,), "int32", WORDS)}, {"output": 2}, **options)


def texts(generator, *lengths):
    words = generator.integers(1, WORDS, (len(lengths), LENGTH), "int32")
    return words * (np.arange(LENGTH) < np.array(lengths)[:, None])


def results(network, weights, ids, training=False):
    """The output, and in training a loss, its gradients and the new statistics."""
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    y, graph = forward(network, held, placeholder("ids", ids.shape, "int32"), training=training)
    if training:
        loss, names = ((y - 1) ** 2).mean(), network.trainable_in(1)
        graph |= {"loss": loss, **dict(zip(names, grad(loss, [held[x] for x in names]), strict=True))}
    return evaluate({"y": y, **graph}, {"ids": ids, **weights})


def assert_same(found, expected, label):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=2e-3, atol=2e-4, err_msg=f"{name} of {label}")


def random_layers(seed):
    """Each of the layers above comes first for some seed."""
    generator, every = np.random.default_rng(seed), [*WINDOWS, *STEPWISE]
    layers = every[seed % len(every)], generator.choice(STEPWISE), ENDINGS[seed % len(ENDINGS)]
    return ", ".join(layers)


@pytest.mark.parametrize("seed", range(2 * len([*WINDOWS, *STEPWISE])))
def test_neither_batch_nor_bucket_nor_padding_matters(seed):
    generator, layers = np.random.default_rng(seed), random_layers(seed)
    network, ids = text_model(layers), texts(generator, 0, 1, 15, 16, *generator.integers(2, 15, 3))
    weights = random_weights(network)
    other = weights | {"e/embeddings": np.vstack([[3, -2, 5, 1], weights["e/embeddings"][1:]]).astype("f4")}
    cut = ids[:, :16] if network.takes_lengths({"text": 16}) else ids
    for training in (True, False):
        expected = results(network, weights, ids, training)
        assert_same(results(network, other, cut, training), expected, layers)
    with_a_long_one = np.vstack([texts(generator, LENGTH), ids[4:5]])
    assert_same({"y": results(network, weights, with_a_long_one)["y"][1]}, {"y": expected["y"][4]}, layers)


@pytest.mark.parametrize("layer", [*WINDOWS, *STEPWISE])
def test_a_padded_text_gives_what_a_model_of_its_own_length_does(layer):
    # Where Keras's strided 'same' puts its windows depends on the length, but only modulo the stride.
    lengths = (8, 14) if "same" in layer else (7, 8, 9)
    network = text_model(f"{layer}, global_avg_pool")
    weights, ids = random_weights(network), texts(np.random.default_rng(0), *lengths)
    for row, length, found in zip(ids, lengths, results(network, weights, ids)["y"], strict=True):
        short = text_model(f"{layer}, global_avg_pool", length, masks_windows=False)
        cut = {name: weights[name][: shape[0]] for name, shape in short.shapes.items()}
        assert_same({"y": found[None]}, results(short, cut, row[None, :length]), length)


@pytest.mark.parametrize(
    "layers",
    [
        "position_embedding, class_token, transformer_encoder: 2, take: 0",
        "conv1d: {filters: 4, kernel_size: 3}, batch_norm, max_pool1d, global_max_pool",
        "dense: {units: 1, activation: {softmax: {axis: 1}}}, multiply: e, reduce: {method: sum, axis: 1}",
        "transformer_encoder: {num_heads: 2, use_causal_mask: true}, take: -1",
    ],
)
def test_the_usual_models_take_short_buckets_unless_padding_is_fixed(layers):
    assert text_model(layers).takes_lengths({"text": 8})
    assert not text_model(layers, masks_windows=False).takes_lengths({"text": 8})


def test_a_negative_index_counts_from_the_end_of_the_text():
    network, ids = text_model("take: -2"), texts(np.random.default_rng(0), 5, LENGTH, 1)
    weights = random_weights(network)
    expected = [*weights["e/embeddings"][[ids[0, 3], ids[1, -2]]], np.zeros(4)]
    np.testing.assert_allclose(results(network, weights, ids)["y"], expected)


def test_padding_in_front_adds_no_windows():
    network = text_model("conv1d: {filters: 4, kernel_size: 3, padding: causal}, global_avg_pool")
    weights, ids = random_weights(network), texts(np.random.default_rng(0), 6)
    assert_same(results(network, weights, np.roll(ids, -6)), results(network, weights, ids), "front")


@pytest.mark.parametrize("join", ["add", "multiply", "concat"])
def test_the_padding_of_one_text_does_not_reach_the_words_of_another(join):
    layers = f"""
    - embedding: {{output_dim: 4, input: a, name: e}}
    - embedding: {{output_dim: 4, input: b, share_weights: e}}
    - {join}: e
    - global_avg_pool"""
    inputs = dict.fromkeys("ab", Input((LENGTH,), "int32", WORDS))
    network, generator = Network(yaml.safe_load(layers), {}, inputs, {}), np.random.default_rng(0)
    arrays = {"a": texts(generator, 3, 9), "b": texts(generator, 9, 3), **random_weights(network)}
    graph = network.forward(None, {x: placeholder(x, (2, LENGTH), "int32") for x in "ab"}).outputs
    before = evaluate(graph, arrays)
    arrays["e/embeddings"][0] = 9
    assert_same(evaluate(graph, arrays), before, join)


def test_tokens_are_integers_and_every_bucket_predicts_what_the_full_length_does(tmp_path):
    generator = np.random.default_rng(0)
    lines = [" ".join(generator.choice(list("abcdefg"), n)) for n in generator.integers(1, 64, 40)]
    (tmp_path / "t.csv").write_text("text,y\n" + "".join(f"{x},{'pq'[len(x) % 3 > 0]}\n" for x in lines))
    config = f"""
device: numpy
data: {{source: {{text: {{path: '{tmp_path / "t.csv"}', target: y, length: 64}}}}, batch_size: 4}}
model: [embedding: 4, conv1d: {{filters: 4, kernel_size: 3}}, batch_norm, global_avg_pool, dense: $outputs]
train: {{epochs: 1}}"""
    plan = plan_run(parse_experiment(config))
    [(name, ids)] = plan.dataset.splits["train"].inputs.items()
    assert ids.dtype == np.int32
    assert plan.pipeline.buckets == [{name: 8}, {name: 16}, {name: 32}, {}]
    model = load_model(fit(plan.experiment, tmp_path / "run").run, "numpy")
    whole = results(model.pipeline.network, model.checkpoint.weights, ids)["y"]
    np.testing.assert_allclose(model.predictor({name: ids})["output"], whole, atol=1e-5)
