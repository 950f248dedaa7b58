"""`compile_step` beside eager PyTorch: optimizers, state, and what it refuses."""

import copy
import gc
import io
import warnings
import weakref

import numpy as np
import pytest

from cltrain.engine.graph.traversal import topological
from cltrain.errors import InputError
from tests.bridge.eager import Lambda, Pair, compile_step, nn, sgd, torch, weighted

F, optim = nn.functional, torch.optim


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


def cnn():
    first = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
    return nn.Sequential(*first, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))


def batch(size=5, *shape):
    return torch.randn(size, *shape or [4]), torch.arange(size) % 3


def nodes(step):
    return topological(step.program._graph.values())


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.1),
    "dampened": lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.3, weight_decay=0.1),
    "nesterov": lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True, maximize=True),
    "adam": lambda p: optim.Adam(p, torch.tensor(0.01), (0.8, 0.5), weight_decay=0.1, amsgrad=True),
    "decoupled": lambda p: optim.Adam(p, 0.01, weight_decay=0.5, decoupled_weight_decay=True),
    "rmsprop": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
    "groups": lambda p: optim.AdamW(
        [{"params": (p := list(p))[:1], "lr": 0.05, "weight_decay": 0}, {"params": p[1:3]}], weight_decay=0.3
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_go_on_from_their_state_and_back(name):
    pair, (x, y) = Pair(mlp(), F.cross_entropy, OPTIMIZERS[name]), batch()
    for _ in range(2):
        pair.check(x, y, steps=2)
        for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()


def test_a_scheduler_compiles_nothing_and_does_not_warn():
    pair, (x, y), programs = Pair(mlp(), F.cross_entropy, optim.AdamW), batch(), set()
    schedulers = [optim.lr_scheduler.OneCycleLR(each, 0.1, total_steps=7) for each in pair.optimizers]
    with warnings.catch_warnings(action="error"):
        for _ in range(5):
            pair(x, y)
            programs.add(pair.step.program)
            for each in schedulers:
                each.step()
    assert programs == {pair.check(x, y).step.program}


@pytest.mark.parametrize("limits", [{"clip_norm": 0.05}, {"clip_value": 0.02}, {"clip_norm": 99}])
def test_clipping(limits):
    Pair(mlp(), F.cross_entropy, **limits).check(*batch(), steps=2)


def test_tied_unused_and_thawed_parameters():
    model = Lambda(lambda self, x: self.b(self.a(x).tanh()), **{name: nn.Linear(4, 4) for name in "abc"})
    model.b.weight = model.a.weight
    model.a.bias.requires_grad = False
    pair = Pair(model, optimizer=lambda p: optim.AdamW(p, 0.05, weight_decay=1)).check(*batch(), steps=2)
    for each in pair.models:
        each.a.bias.requires_grad = True
    pair.check(*batch(), steps=2)


def test_batch_norm_through_changes_of_shape_layout_and_mode():
    pair, (x, y) = Pair(cnn(), nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]))), batch(6, 3, 4, 4)
    first = pair.check(x, y, steps=2).step.program
    pair(x[:4].contiguous(memory_format=torch.channels_last), y[:4])
    assert pair.step.program is not first
    assert pair.check(x, y).step.program is first
    for each in pair.models:
        each.eval()
    pair.check(x, y)


def test_batches_of_any_layout_and_type_arrive_whole(monkeypatch):
    monkeypatch.setattr("cltrain.torch.batches._BYTES_PER_THREAD", 8)
    monkeypatch.setattr("cltrain.torch.batches._THREADS", 3)
    pair, x = Pair(Lambda(lambda self, x: self.net(x.float()), net=mlp())), torch.randn(5, 4)
    for each in (x, x.T.contiguous().T, x[:1].expand(5, 4), x.bfloat16(), x.double(), (9 * x).long(), x > 0):
        pair.check(each)


def test_many_shapes_warn_and_old_programs_make_room(monkeypatch):
    pair = Pair(mlp(), F.cross_entropy)
    programs = [pair.check(*batch(size)).step.program for size in range(1, 10)]
    assert pair.check(*batch(1)).step.program is programs[0]
    monkeypatch.setattr(pair.step.program, "scratch_bytes", 2**20)
    monkeypatch.setattr(pair.step.device, "capacity_bytes", 2**20)
    with pytest.warns(UserWarning, match="compiled 10 times") as caught:
        pair.check(*batch(10))
    assert caught[0].filename.endswith("eager.py")
    assert pair.check(*batch(1)).step.program is not programs[0]


def test_python_numbers_that_change_are_followed():
    factor, model = 1, Lambda(lambda self, x, shift: self.net(x + shift) * self.gain, net=mlp(), gain=1.0)
    pair = Pair(model, lambda output, y: weighted(output) * factor)
    x = batch()[0]
    pair.check({"x": x, "shift": 1}).check({"x": x, "shift": 2.5})
    factor = 3
    pair.check((x, 2.5))
    for each in pair.models:
        each.gain = 0.5
    pair.check((x, 2.5))


def test_numbers_that_the_loss_does_not_read_compile_nothing():
    class Trainer:
        def __call__(self, output, y):
            return weighted(output) * self.factor

    trainer, x = Trainer(), batch()[0]
    pair, programs = Pair(mlp(), trainer), []
    for trainer.steps, trainer.factor in enumerate([1, 1, 2]):
        programs.append(pair.check(x).step.program)
    assert programs[0] is programs[1] is not programs[2]


def test_buffers_that_the_forward_pass_changes():
    def forward(self, x):
        self.mean = 0.5 * self.mean + x.mean(0)
        self.seen[1:] += len(x)
        self.latest = self.net(x - self.mean)
        return self.latest

    model = Lambda(forward, net=nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), mean=torch.ones(4))
    model.register_buffer("seen", torch.zeros(3, dtype=torch.int64))
    Pair(model).check(*batch(), steps=3)
    assert not hasattr(model, "latest")


def saved(thing):
    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "look",
    [
        lambda model: model.state_dict(),
        lambda model: model.eval()(torch.ones(2, 3, 4, 4)),
        lambda model: model[0].forward(torch.ones(2, 3, 4, 4)),
        lambda model: model[1].running_var.numpy(),
        lambda model: torch.cat(tensors=[model[1].weight, model[1].running_mean]),
        lambda model: copy.deepcopy(model).state_dict(),
        lambda model: saved(model).state_dict(),
    ],
)
def test_nothing_sees_stale_weights(look):
    pair = Pair(cnn(), F.cross_entropy)
    pair(*batch(4, 3, 4, 4))
    models = pair.models
    del pair
    torch.testing.assert_close(*map(look, models))


def test_weights_stay_on_the_device_until_they_are_used(monkeypatch):
    model, (x, y) = cnn(), batch(4, 3, 4, 4)
    step = compile_step(model, F.cross_entropy, optimizer := sgd(model.parameters()), "numpy")
    step(x, y)
    with monkeypatch.context() as patch:
        for way in ("array", "download"):
            patch.setattr(f"cltrain.torch.residents.Resident.{way}", None)
        optimizer.zero_grad()
        assert model.train()[0].weight.device.type == "cpu" and float(step(x, y)) > 0
    step.sync()
    assert {type(each) for each in model.state_dict(keep_vars=True).values()} == {nn.Parameter, torch.Tensor}


@pytest.mark.slow
def test_the_devices_memory_goes_with_the_model():
    pair = Pair(mlp(), F.cross_entropy)
    pair(*batch())
    state = weakref.ref(pair.step._state)
    del pair
    for _ in range(2):  # The first frees the trace, whose autograd nodes hold the parameters.
        gc.collect()
    assert state() is None


def test_loading_and_editing_between_steps():
    pair, (x, y) = Pair(mlp(), F.cross_entropy, lambda p: optim.Adam(p, 0.05)), batch()
    pair(x, y)
    kept = copy.deepcopy((pair.models[1].state_dict(), pair.optimizers[1].state_dict()))
    pair(x, y)
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        model.load_state_dict(kept[0])
        optimizer.load_state_dict(copy.deepcopy(kept[1]))
    pair(x, y)
    for model in pair.models:
        model[0].weight.data.clamp_(-0.1, 0.1)
    pair.check(x, y)


def test_two_steps_share_a_model():
    first, (x, y) = Pair(mlp(), F.cross_entropy), batch()
    second = copy.copy(first)
    second.step = compile_step(first.models[0], F.cross_entropy, first.optimizers[0], "numpy")
    for each in (first, second, first):
        each(x, y)
    second.check(x, y)


def test_each_loss_is_that_of_its_own_step():
    Pair(mlp(), F.cross_entropy).check(*batch(), steps=70)


def test_dropout_draws_anew_and_follows_the_seed():
    def kept(seed):
        torch.manual_seed(seed)
        model = Lambda(lambda self, x: F.dropout(self.w * x, 0.25), w=nn.Parameter(torch.zeros(4000)))
        step = compile_step(model, lambda output, _: -output.sum(), optim.SGD([model.w], 0.75), "numpy")
        for _ in range(2):
            step(torch.ones(4000))
        return model.w.detach().numpy().round(4)

    np.testing.assert_allclose(
        [(kept(1) == n).mean() for n in range(3)], [1 / 16, 6 / 16, 9 / 16], atol=0.025
    )
    assert (kept(1) == kept(1)).all() and (kept(1) != kept(2)).any()


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda x: torch.rand(x.shape), 0.5, 1 / 12),
        (lambda x: torch.randn_like(x), 0, 1),
        (lambda x: torch.empty_like(x).normal_(1, 2), 1, 4),
        (lambda x: x.new_empty(x.shape).uniform_(-1, 3), 1, 4 / 3),
        (lambda x: torch.bernoulli(x * 0.2), 0.2, 0.16),
        (lambda x: torch.randint(2, 5, x.shape), 3, 2 / 3),
        (lambda x: F.scaled_dot_product_attention(*[x[:, None, None]] * 3, dropout_p=0.2).flatten(), 1, 0.25),
    ],
)
def test_random_numbers(draw, mean, variance):
    model = Lambda(lambda self, x: self.w * draw(x), w=nn.Parameter(torch.zeros(8000)))
    compile_step(model, lambda output, _: -output.sum(), optim.SGD([model.w], 1), "numpy")(torch.ones(8000))
    np.testing.assert_allclose(torch.var_mean(model.w.detach()), [variance, mean], atol=0.04, rtol=0.05)


@pytest.mark.parametrize(("amp", "tolerance"), [("bf16", 5e-3), ("fp16", 1e-3)])
def test_mixed_precision(amp, tolerance):
    pair = Pair(mlp(), F.cross_entropy, amp=amp).check(*batch(), steps=3, tolerance=tolerance)
    assert any(node.dtype.endswith("float16") for node in nodes(pair.step))


def test_fp16_skips_a_step_that_overflows():
    model = mlp()
    before, optimizer = copy.deepcopy(model.state_dict()), optim.Adam(model.parameters())
    compile_step(model, lambda output, _: 1e3 * output.sum(), optimizer, "numpy", "fp16")(*batch())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert optimizer.state[model[0].weight]["step"] == 0


def test_a_transformer_keeps_its_attention_and_norms_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    later = torch.ones(5, 5).triu(1) > 0
    model = Lambda(lambda self, x, padding: self.layer(x, later.clone(), padding), layer=layer)
    step = Pair(model).check((torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]]))).step
    assert {"attention", "standardize"} <= {x.attrs["name"] for x in nodes(step) if x.op == "composite"}


def test_recurrent_layers():
    model = Lambda(lambda self, x: self.b(self.a(x)[0])[1], a=nn.LSTM(4, 3, batch_first=True), b=nn.GRU(3, 2))
    Pair(model).check(torch.randn(2, 3, 4), steps=2)


def test_only_the_images_are_ever_transposed():
    model = nn.Sequential(*cnn()[:4], nn.Conv2d(4, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    step = Pair(model).check(torch.randn(2, 3, 6, 6)).step
    assert {node.shape for node in nodes(step) if node.op == "permute"} == {(2, 6, 6, 3)}


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, g: -g)


def test_all_that_is_unsupported_is_named_at_once():
    def counting(self, x):
        self.calls += 1
        return x if x.sum() > 0 else -x

    model = nn.Sequential(
        nn.Embedding(5, 4, scale_grad_by_freq=True),
        nn.AvgPool2d(1, divisor_override=2),
        Lambda(lambda self, x: x.sort()[0].lgamma()),
        Lambda(lambda self, x: Reversed.apply(x.lgamma())),
        Lambda(counting, calls=0),
        Lambda(lambda self, x: x[x > 0].sum() + F.max_pool2d(x, 1, return_indices=True)[1]),
    )
    with pytest.raises(InputError) as refusal:
        compile_step(model, weighted, optim.Adagrad(model.parameters()), "numpy")(torch.ones(2, 3).long())
    for part in (
        "the optimizer Adagrad",
        "scale_grad_by_freq=True is not supported (in model.0: Embedding)",
        "divisor_override is not supported (in model.1: AvgPool2d)",
        "the operator aten.sort (in model.2: Lambda)",
        "the operator aten.lgamma (in model.2: Lambda, model.3: Lambda)",
        "Reversed: a custom autograd function",
        "self.calls",
        "depend on a tensor's values (in model.4: Lambda)",
        "aten.index: ",
        "only its first result can be used (in model.5: Lambda)",
    ):
        assert part in str(refusal.value)
    assert model[4].calls == 0 and type(model[0].weight) is nn.Parameter


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.double(), "float64"),
        (lambda model: model.to("meta"), "keep the model on the CPU"),
        (lambda model: model.requires_grad_(False), "none of the optimizer's parameters"),
        (lambda model: model[0].weight.register_hook(lambda g: g), "a hook on a tensor's gradient"),
        (lambda model: model[2].register_full_backward_hook(lambda *_: None), "backward hook"),
        (lambda model: setattr(model[2].bias, "data", model[0].bias.data[:3]), "share memory"),
        (lambda model: model[0].register_forward_hook(lambda m, x, y: y * m.bias.data.mul_(2)), "parameter"),
        (lambda model: model[1].register_forward_hook(lambda m, x, y: setattr(y, "data", y.sign())), ".data"),
        (lambda model: model[0].register_forward_hook(lambda m, x, y: y * m.bias.tolist()[0]), "tolist"),
        (lambda model: model[0].register_forward_hook(lambda m, x, y: y.sum().backward()), "penalty"),
    ],
)
def test_models_that_would_train_wrongly_are_refused(change, message):
    change(model := mlp())
    with pytest.raises(InputError, match=message):
        compile_step(model, F.cross_entropy, sgd(model.parameters()), "numpy")(*batch())


def test_a_target_out_of_range_is_reported_and_its_batch_skipped():
    pair, (x, y) = Pair(mlp(), F.cross_entropy), batch()
    pair(x, y)
    pair.step(x, y + 1)
    with pytest.raises(InputError, match="at step 2, loss_fn was given a target outside 0 to 2"):
        pair.models[0].state_dict()
    pair.check(x, y)


def test_mistakes_in_the_call():
    model, (x, y) = mlp(), batch()
    optimizer = sgd(model.parameters())
    for message, call in {
        "amp must be": lambda: compile_step(model, weighted, optimizer, "numpy", True),
        "as the optimizer": lambda: compile_step(model, optimizer, weighted),
        "clip_norm must be": lambda: compile_step(model, weighted, optimizer, clip_norm=0),
        r"one real number, found the shape \(5, 3\)": lambda: compile_step(
            model, lambda a, b: a, optimizer, "numpy"
        )(x),
        "32 bits": lambda: compile_step(model, F.cross_entropy, optimizer, "numpy")(x, y + 2**32),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.slow
def test_on_a_device(device_choice):
    pair = Pair(cnn(), F.cross_entropy, lambda p: optim.AdamW(p, 0.01), device_choice, clip_norm=0.5)
    pair.check(*batch(4, 3, 4, 4), steps=2)
    # Without a pause, so that each batch is on its way while earlier steps run.
    batches = [batch(4, 3, 4, 4) for _ in range(20)]
    for each in pair.optimizers:
        each.param_groups[0]["lr"] = 0
    losses = [pair.step(x, y) for x, y in batches]
    torch.testing.assert_close(losses, [F.cross_entropy(pair.models[1](x), y) for x, y in batches])
