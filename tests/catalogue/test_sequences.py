"""The layers of series, against PyTorch."""

import numpy as np
import onnx
import onnxruntime
import pytest

from cltrain.engine import grad, open_device
from cltrain.interop.onnx.exporter import to_onnx
from cltrain.interop.onnx.exporter.evaluator import run_onnx
from cltrain.nn.building.tree import Input
from cltrain.nn.layer import History
from cltrain.nn.network import Network
from tests.catalogue.running import assert_close, run
from tests.nn.networks import forward, random_weights, samples

COVERS = {"layer": ["forecaster", "masking", "lstm", "gru"]}
OPTIONS = {
    "last": {},
    "every step": {"return_sequences": True, "use_bias": False},
    "both ways": {"bidirectional": True},
    "every step, both ways": {"bidirectional": True, "return_sequences": True},
}


def recurrent(kind, options, shape, masked):
    layers = ["masking"] * masked + [{kind: {"name": "rnn", **options}}]
    network = Network(layers, {}, {"input": Input(shape[1:])}, {"output": 1})
    x = samples(*shape)
    if masked:  # In front, between and behind.
        x *= np.random.default_rng(5).random((*shape[:2], 1)) < 0.6
        x[:, 2] = 1
    return network, x


def in_pytorch(torch, kind, options, weights, x):
    """Its own layer, a sample at a time, without the masked steps."""
    units, both = options["units"], options.get("bidirectional", False)
    layer = getattr(torch.nn, kind.upper())(
        x.shape[2], units, bias=options.get("use_bias", True), bidirectional=both
    )
    order = np.arange(4 * units) if kind == "lstm" else np.arange(3 * units).reshape(3, -1)[[1, 0, 2]].ravel()
    theirs = {}
    for prefix, suffix in (("rnn/", "l0"), ("rnn/backward_", "l0_reverse"))[: 1 + both]:
        theirs[f"weight_ih_{suffix}"] = weights[f"{prefix}kernel"].T[order]
        theirs[f"weight_hh_{suffix}"] = weights[f"{prefix}recurrent_kernel"].T[order]
        if (bias := weights.get(f"{prefix}bias")) is not None:
            pair = bias if kind == "gru" else (bias, 0 * bias)
            theirs |= {f"bias_ih_{suffix}": pair[0][order], f"bias_hh_{suffix}": pair[1][order]}
    results = []
    for sample in x:
        counts = sample.any(1)
        steps, last = torch.func.functional_call(layer, theirs, sample[counts])
        latest = counts.cumsum(0) - 1
        every = steps[latest] * (counts if both else latest >= 0)[:, None]
        results.append(
            every if options.get("return_sequences") else (last[0] if kind == "lstm" else last).flatten()
        )
    return torch.stack(results)


def compare(torch, device, kind, options, shape, masked):
    network, x = recurrent(kind, options, shape, masked)
    arrays = {"x": x, **random_weights(network)}
    slope = np.random.default_rng(4).normal(size=(len(x), *network.output_shapes["output"])).astype("f4")

    def forward_and_back(tensors):
        y = forward(network, tensors, tensors["x"], training=True)[0]
        gradients = grad((y * tensors["slope"]).sum(), [tensors[name] for name in arrays])
        return {"output": y, **dict(zip(arrays, gradients, strict=True))}

    found = run(device, forward_and_back, {**arrays, "slope": slope})
    held = {
        name: torch.tensor(each, dtype=torch.float64, requires_grad=True) for name, each in arrays.items()
    }
    expected = in_pytorch(torch, kind, options, held, held["x"])
    assert_close(found["output"], expected, "output")
    for name, gradient in zip(
        held, torch.autograd.grad(expected, [*held.values()], torch.tensor(slope)), strict=True
    ):
        assert_close(found[name], gradient, name)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("case", OPTIONS)
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_layers_match_pytorch(torch, kind, case, masked):
    compare(torch, open_device("numpy"), kind, {"units": 5, **OPTIONS[case]}, (3, 7, 4), masked)


@pytest.mark.parametrize(("kind", "units", "masked"), [("lstm", 32, True), ("gru", 7, False)])
def test_their_kernels_match_pytorch(torch, device, kind, units, masked):
    compare(torch, device, kind, {"units": units, "return_sequences": masked}, (19, 11, 3), masked)


@pytest.mark.parametrize(
    ("kind", "case", "masked"), [("lstm", "every step, both ways", True), ("gru", "last", False)]
)
def test_they_export_for_any_batch(kind, case, masked):
    network, x = recurrent(kind, {"units": 5, **OPTIONS[case]}, (3, 7, 4), masked)
    weights = random_weights(network)
    model = to_onnx(
        lambda held, raw: network.forward(held, raw).outputs, weights, {"input": ((7, 4), "float32")}
    )
    onnx.checker.check_model(model, full_check=True)
    [found] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": x})
    assert_close(found, outputs(network, weights, x))
    assert_close(run_onnx(model, {"input": x[:1]})["output"], found[:1])


def test_they_start_as_in_keras():
    weights = recurrent("lstm", {"units": 6}, (1, 3, 2), False)[0].initial_weights(0)
    assert_close(weights["rnn/recurrent_kernel"] @ weights["rnn/recurrent_kernel"].T, np.eye(6))
    assert weights["rnn/bias"].tolist() == [0] * 6 + [1] * 6 + [0] * 12


def outputs(network, weights, x):
    def infer(tensors):
        return network.forward(tensors, {"input": tensors["x"]}).outputs

    return run(open_device("numpy"), infer, {**weights, "x": x.astype("f4")})["output"]


@pytest.mark.parametrize(("window", "season"), [(14, 4), (3, 1), (4, 4)])
def test_the_forecaster_starts_at_the_seasons_and_follows_each_targets_scale(window, season):
    about = Input((window, 5), history=History(targets=2, columns=1, horizon=6, season=season))
    network, x = Network([{"forecaster": 36}], {}, {"input": about}, {"output": 36}), samples(3, window, 5)
    periodic = x[:, np.arange(window + 6) % season]
    assert_close(
        outputs(network, network.initial_weights(0), periodic[:, :window])[..., 2:4], periodic[:, window:, :2]
    )

    weights = {name: 0.3 * each for name, each in random_weights(network).items()}
    moved = outputs(network, weights, x * [50, 0.1, 1, 1, 1] + [-20, 0, 0, 0, 0])
    assert_close((moved - [-20, 0] * 3) / ([50, 0.1] * 3), outputs(network, weights, x), tolerance=1e-4)


def test_masking_hides_the_steps_that_hold_only_its_value():
    network = Network([{"masking": -1}, "global_avg_pool"], {}, {"input": Input((4, 2))}, {"output": 2})
    x = np.array([[[-1, -1], [-1, 3], [5, 1], [-1, -1]]])
    assert_close(outputs(network, {}, x), [[2, 2]])
