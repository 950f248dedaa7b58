"""The architectures that come with the package."""

import dataclasses

import pytest

from cltrain.errors import InputError
from cltrain.experiment.config import parse_experiment
from cltrain.nn import stock
from cltrain.nn.blocks import Block
from tests.nn.networks import build_network, experiment_of, network_of

HEAD = "global_avg_pool, dense: $outputs"


# With a head for 1,000 classes, the counts are those that torchvision publishes.
@pytest.mark.parametrize(
    ("name", "channels", "count"),
    [
        ("resnet18", 512, 11_689_512),
        ("resnet34", 512, 21_797_672),
        ("resnet50", 2048, 25_557_032),
        ("mobilenet_v2", 1280, 3_504_872),
    ],
)
def test_it_has_the_published_size(name, channels, count):
    network = network_of(f"model: [{name}, {HEAD}]", (224, 224, 3), 1000)
    assert sum(each.size for each in network.weights.values() if each.trainable) == count
    assert network.layers[-3].shape == (7, 7, channels)


@pytest.mark.parametrize(
    ("layer", "shape", "output"),
    [
        ("resnet18: {stem_strides: 1}", (32, 32, 3), (4, 4, 512)),
        ("ResNet_18", (28, 28, 1), (1, 1, 512)),
        ("mobilenet_v2: {stem_strides: 1}", (32, 32, 3), (4, 4, 1280)),
        ("vit", (28, 28, 1), (50, 192)),
        ("vit: {patch_size: 8, width: 32, depth: 1}", (32, 16, 3), (9, 32)),
        ("unet: 4", (37, 50, 3), (37, 50, 4)),
        ("fast_bn_cnn", (32, 32, 3), (8, 8, 64)),
    ],
)
def test_it_ends_at_its_feature_map(layer, shape, output):
    assert network_of(f"model: [{layer}]", shape).output_shapes["output"] == output


def test_every_param_is_described():
    for each in stock.architectures().values():
        assert each.about
        assert list(each.meanings) == each.block.takes


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("resnet_81", "unknown layer 'resnet_81'. Did you mean 'resnet18'?"),
        ("mobilenet", "Did you mean 'mobilenet_v2'?"),
        ("vit: {dept: 2}", "Did you mean 'depth'?"),
        ("vit: {num_heads: 5}", "num_heads (5) must divide the channels (192)"),
        ("flatten\n  - resnet18", "expected input (batch, height, width, channels)"),
    ],
)
def test_a_mistake_is_told_at_the_users_line(layer, message):
    with pytest.raises(InputError) as caught:
        network_of(f"model:\n  - {layer}")
    assert str(caught.value).startswith(f"net.yaml:{2 + layer.count(chr(10))}: model[")
    assert message in str(caught.value)


def test_the_users_own_block_wins():
    network = network_of("blocks: {ResNet18: [dense: 3]}\nmodel: [resnet18]")
    assert list(network.weights) == ["ResNet18_1.dense_1/kernel", "ResNet18_1.dense_1/bias"]


def test_a_saved_config_outlives_an_edit_of_the_stock(monkeypatch):
    text = "blocks: {mine: [resnet18]}\nmodel: [mine]"
    saved, before = experiment_of(text).to_yaml(), network_of(text)
    edited = {
        key: dataclasses.replace(each, block=Block.parse(["relu"])) for key, each in stock._all().items()
    }
    monkeypatch.setattr(stock, "_all", lambda: edited)
    assert not network_of(text).weights
    assert build_network(parse_experiment(saved), (8, 8, 3), 4).weights == before.weights
