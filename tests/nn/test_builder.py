import numpy as np
import pytest

from cltrain.experiment.config import parse_experiment
from cltrain.spec.problems import ConfigError
from cltrain.training.plan import plan_run
from tests.nn.networks import experiment_of, network_of, random_weights, run, samples


def shapes(network):
    return {row.name: row.shape for row in network.layers}


def test_blocks_have_params_and_their_own_names():
    network = network_of(
        """
blocks:
  expand:
    params: {factor: 2, width: $factor * $channels, then: relu}
    layers:
      - dense: {units: $width, name: wide}
      - $then
      - dense: $channels
  twice:
    - expand: {name: inner, then: silu}
model:
  - expand: 3
  - dense: $channels + 1
  - twice: {repeat: 2, name: top}
  - dense: $outputs
""",
        (5,),
    )
    assert shapes(network) == {
        "expand_1.wide": (15,),
        "expand_1.relu_1": (15,),
        "expand_1.dense_1": (5,),
        "dense_1": (6,),
        **{
            f"top_{copy}.inner.{name}": (width,)
            for copy in (1, 2)
            for name, width in [("wide", 12), ("silu_1", 12), ("dense_1", 6)]
        },
        "dense_2": (4,),
    }


def test_repeats_share_no_weights():
    weights = network_of("model: [dense: {units: 5, repeat: 2}]", (5,)).initial_weights(0)
    assert not np.allclose(weights["dense_1/kernel"], weights["dense_2/kernel"])


def test_input_reads_the_last_copy_of_a_named_output():
    text = """model:
    - dense: {units: 3, use_bias: false, name: a, repeat: 2}
    - relu
    - residual: [dense: {units: 3, use_bias: false, input: a}]"""
    network, x = network_of(text, (3,)), samples(4, 3)
    weights = random_weights(network)
    a = x @ weights["a_1/kernel"] @ weights["a_2/kernel"]
    expected = np.maximum(a, 0) + a @ weights["dense_1/kernel"]
    np.testing.assert_allclose(run(network, weights, x)[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shortcut", "extra"),
    [
        ("project", {"residual_1.projection": (4, 3, 5), "residual_1.batch_norm": (4, 3, 5)}),
        ("if_same", {}),
        ("[conv2d: {filters: 5, kernel_size: 1, strides: 2}]", {"conv2d_2": (4, 3, 5)}),
    ],
)
def test_shortcuts_where_shapes_differ(shortcut, extra):
    layers = "[conv2d: {filters: 5, kernel_size: 3, strides: 2, padding: same}]"
    network = network_of(f"model: [residual: {{layers: {layers}, shortcut: {shortcut}}}]", (7, 6, 3))
    assert shapes(network) == {"conv2d_1": (4, 3, 5), "residual_1": (4, 3, 5), **extra}


@pytest.mark.parametrize("shortcut", ["project", "if_same", "identity"])
def test_equal_shapes_are_just_added(shortcut):
    network, x = (
        network_of(f"model: [residual: {{layers: [relu], shortcut: {shortcut}}}]"),
        samples(2, 8, 8, 3),
    )
    np.testing.assert_array_equal(run(network, {}, x)[0], x + np.maximum(x, 0))


def test_freezing_reaches_inner_layers_and_their_statistics():
    text = "blocks: {base: [residual: [dense: 2, batch_norm]]}\nmodel: [base: {trainable: false}, dense: 2]"
    network, x = network_of(text, (3,)), samples(4, 3)
    assert [name for name, w in network.weights.items() if w.trainable] == ["dense_1/kernel", "dense_1/bias"]
    weights = random_weights(network)
    output, updates = run(network, weights, x, training=True)
    assert not updates
    np.testing.assert_array_equal(output, run(network, weights, x)[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "model:\n- conv2d: {out_channels: 3, kernel_size: 1}",
            "2: .*'out_channels'. Did you mean 'filters'.$",
        ),
        ("model:\n- dense: {units: $outputs, bias: false}", "2: .*Did you mean 'use_bias'.$"),
        ("model:\n- Linear: 3", "2: .*Did you mean 'dense'"),
        ("model:\n- dense:\n  units: 3", "3: .*Options go under the name"),
        ("model:\n- dense: {units:3}", "2: .*Write 'units: 3'"),
        ("model:\n- dense: {units: 3, activation: {relu: {repeat: 2}}}", "2: .*layer of its own"),
        ("model:\n- relu: {name: a}\n- relu: {name: a}", "3: .*already named 'a'"),
        ("model:\n- relu: {input: b}\n- relu: {name: b}", "2: .*no earlier output is named 'b'"),
        ("blocks: {b: [relu: {name: a}]}\nmodel:\n- b\n- relu: {input: a}", "4: .*no earlier output"),
        ("blocks: {a: [b], b: [a]}\nmodel: [a]", "1: .*a > b > a"),
        ("blocks:\n  unused: [rulu]\nmodel: [relu]", "2: blocks.unused.*Did you mean 'relu'"),
        ("blocks:\n  b: {params: {n: 1}, layers: [relu]}\nmodel: [b]", r"2: .*no layer reads '\$n'"),
        ("blocks: {b: {params: {n: 1}, layers: [dense: $n]}}\nmodel:\n- b: wide", "3: .*found 'wide'"),
        ("blocks: {b: [rulu]}\nmodel: [b, b]", "1: .*Did you mean 'relu'.$"),
        ("model:\n- residual: {layers: [relu], shortcut: projct}", "2: .*Did you mean 'project'"),
        ("model:\n- relu: {repeat: 999999999}", "2: .*over 10,000 layers"),
    ],
    ids=range(16),
)
def test_mistakes_that_need_no_data(text, message):
    with pytest.raises(ConfigError, match=f"^net.yaml:{message}"):
        experiment_of(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n- flatten\n- max_pool", r"3: model\[1\] max_pool: .*192.*\n.*flatten \(net.yaml:2\)"),
        ("blocks:\n  down:\n  - max_pool\nmodel: [down: {repeat: 4}]", "3: .*does not fit the 1x1 input"),
        ("model:\n- residual: {layers: [dense: 2], shortcut: identity}", "2: .*shortcut has"),
        ("model:\n- residual: [conv2d: {filters: 2, kernel_size: 3}]", "2: .*padding: same"),
        ("model:\n- conv2d: {filters: 4, kernel_size: 1, groups: 2}", "2: .*must divide"),
        ("model:\n- max_pool: {padding: 2}", "2: .*below the pool size"),
        ("model:\n- dense: $channels / 2", "2: .*whole number, found 1.5"),
        ("model:\n- relu: {name: a}\n- dense: 2\n- dense: {units: 2, input: a}", "3: .*nothing reads"),
        ("model:\n- relu\n- dense: $outputs", "3: .*after 'flatten'"),
        ("model:\n- flatten\n- dense: 10", r"3: .*\(batch, 4\).*found \(batch, 10\)"),
    ],
    ids=range(10),
)
def test_shape_errors_are_at_the_layers_line(text, message):
    data = "data: {source: {random: {shape: [8, 8, 3], classes: 4, samples: 20}}}"
    experiment = parse_experiment(f"{text}\n{data}", "net.yaml")
    with pytest.raises(ConfigError, match=f"^net.yaml:{message}"):
        plan_run(experiment)


def test_layers_unfreeze_at_their_epoch_and_no_sooner_than_their_block():
    text = """
blocks:
  base: [dense: {units: 2, use_bias: false, trainable: {from_epoch: 5}}, batch_norm: {center: false}]
model: [base: {trainable: {from_epoch: 3}, name: b}, dense: {units: 2, use_bias: false}]"""
    network, x = network_of(text, (3,)), samples(4, 3)
    assert network.unfreezing_epochs == [3, 5]
    everything = ["b.dense_1/kernel", "b.batch_norm_1/gamma", "dense_1/kernel"]
    assert [network.trainable_in(epoch) for epoch in (2, 3, 5)] == [everything[n:] for n in (2, 1, 0)]
    weights = random_weights(network)
    output, updates = run(network, weights, x, training=True, epoch=2)
    assert not updates
    np.testing.assert_array_equal(output, run(network, weights, x)[0])
    assert len(run(network, weights, x, training=True, epoch=3)[1]) == 2
