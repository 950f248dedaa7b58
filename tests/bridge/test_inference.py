"""`torch.compile(model, backend="cltrain")` beside eager PyTorch."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.bridge.eager import Lambda, Pair, nn, torch


def compiled(model, **options):
    return torch.compile(model, backend="cltrain", options={"device": "numpy", **options})


@pytest.fixture
def model():
    torch.manual_seed(0)
    torch.compiler.reset()
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(2), nn.Linear(4, 2)
    ).eval()


@pytest.mark.slow
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_several_batch_sizes(model, mode):
    fast = compiled(model)
    with mode():
        for size in (2, 3, 5, 2):
            x = torch.randn(size, 3, 4, 4)
            torch.testing.assert_close(fast(x), model(x))


@pytest.mark.slow
def test_dynamic_shapes_and_numbers(model):
    scaled = Lambda(lambda self, x, factor: self.inner(x) * factor, inner=model)
    fast = torch.compile(scaled, backend="cltrain", dynamic=True, options={"device": "numpy"})
    for size, factor in ((2, 0.5), (3, 1.5)):
        torch.testing.assert_close(fast(x := torch.randn(size, 3, 4, 4), factor), scaled(x, factor))


def test_changes_to_weights_are_followed(model):
    fast, x = compiled(model), torch.randn(2, 3, 4, 4)
    with torch.no_grad():
        for change in (
            lambda: None,
            lambda: model[0].weight.data.mul_(2),
            lambda: model[1].running_mean[1].add_(1),
        ):
            change()
            torch.testing.assert_close(fast(x), model(x))


@torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True)
def test_it_takes_turns_with_training(model):
    pair, x, fast = Pair(model), torch.randn(2, 3, 4, 4), compiled(model)
    for _ in range(4):
        pair(x)
        with torch.no_grad():
            torch.testing.assert_close(fast(x), pair.models[1](x))


def test_several_outputs_and_changes_in_place(model):
    def forward(self, x, ids):
        self.total.add_(x.sum())
        return {"ids": x.mul_(2).argmax(1), "rows": (x[ids] > 0, self.total * 1), "size": len(x)}

    (x, ids), twins = (
        (torch.randn(3, 4), torch.tensor([2, 0])),
        [Lambda(forward, total=torch.zeros(())) for _ in "ab"],
    )
    fast, ours = compiled(twins[0]), x.clone()
    for _ in range(2):
        torch.testing.assert_close((fast(ours, ids), ours), (twins[1](x, ids), x))
    with pytest.raises(Exception, match="an index outside -3 to 2"):
        fast(x, ids + 1)


@pytest.mark.slow
def test_a_transformer(model):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 5, 8)
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    both = Lambda(lambda self, x: self.b(y := self.a(x, None, padding), y, y, padding), a=layer, b=attention)
    with torch.no_grad():
        torch.testing.assert_close(compiled(both)(x), both(x))


def test_gradients_point_to_compile_step(model):
    with pytest.raises(Exception, match="compile_step"):
        compiled(model)(torch.randn(2, 3, 4, 4)).sum().backward()


@pytest.mark.slow
def test_what_does_not_run_on_the_device_is_named(model):
    x = torch.randn(2, 3, 4, 4)
    with pytest.raises(Exception, match=r"aten.lgamma \(in model.inner.1: Lambda\)"):
        compiled(
            Lambda(lambda self, x: self.inner(x), inner=nn.Sequential(model, Lambda(lambda _, x: x.lgamma())))
        )(x)
    with pytest.warns(UserWarning, match="has split the model"):
        compiled(Lambda(lambda self, x: x + 1 if x.sum() > 0 else x - 1))(x)
    with pytest.raises(Exception, match="device and amp, found speed"):
        compiled(model, speed=2)(x)


@pytest.mark.slow
def test_the_entry_point_needs_no_import_and_imports_little(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    (installed := tmp_path / "cltrain-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: cltrain")
    target = project["entry-points"]["torch_dynamo_backends"]["cltrain"]
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ncltrain = {target}")
    code = f"""import sys, torch
sys.path.insert(0, {str(tmp_path)!r})
model, x = torch.nn.Linear(2, 2), torch.ones(2)
assert torch.compile(model, backend="cltrain", options={{"device": "numpy"}})(x).allclose(model(x))
assert not {{"onnx", "h5py", "PIL", "pyopencl", "cltrain.nn"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
