from functools import partial

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from cltrain.nn.batch import Batch
from cltrain.nn.losses.classification import CrossEntropy
from cltrain.nn.losses.vocabulary import surprises
from tests.engine.bench_plans import CPU, H100, PORTABLE_GPU
from tests.engine.compare import TOLERANCE, assert_close, check, normal_arrays

HEADS = {
    "tied": lambda t: t["x"] @ t["table"].mT,
    "with a bias": lambda t: t["x"] @ t["table"].reshape(-1, t["bias"].size) + t["bias"],
    "no dense layer": lambda t: 30 * e.tanh(t["x"] @ t["table"].mT),
}


def case(head, classes, loss):
    arrays = normal_arrays(x=(3, 200, 8), table=(classes, 8), bias=classes, weight=(3, 200))
    arrays["labels"] = np.random.default_rng(1).integers(classes, size=(3, 200), dtype=np.int32)
    arrays["labels"][0, :2] = 0, classes - 1

    def function(t):
        each = loss(HEADS[head](t), t["labels"])
        gradients = e.grad((each * t["weight"]).sum(), [t["x"], t["table"], t["bias"]])
        return dict(zip(["each", "by x", "by table", "by bias"], [each, *gradients], strict=True))

    return function, arrays


def in_parts(logits, labels):
    return surprises(logits, labels, is_mixed=False)


def by_the_book(logits, labels):
    return -(e.log_softmax(logits) * e.one_hot(labels, logits.shape[-1])).sum(-1)


@pytest.mark.parametrize("classes", [256, 301])
@pytest.mark.parametrize("head", HEADS)
def test_values_and_gradients_are_those_of_the_formula(head, classes):
    (function, arrays), (formula, _) = case(head, classes, in_parts), case(head, classes, by_the_book)
    tensors = {name: placeholder(name, x.shape, x.dtype.name) for name, x in arrays.items()}
    found = evaluate(function(tensors), arrays, np.float64)
    for name, wanted in evaluate(formula(tensors), arrays, np.float64).items():
        assert_close(found[name], wanted, 1e-9, name)


@pytest.mark.parametrize(("head", "amp"), [("with a bias", "off"), ("tied", "bf16")])
def test_on_the_device(device, head, amp):
    check(device, *case(head, 301, in_parts), amp)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "amp"), [(1024, "off"), (1024, "bf16"), (12288, "bf16")])
def test_at_gpt2s_size_where_gradients_overwrite_the_logits(device, rows, amp):
    if device.kind != "gpu":
        pytest.skip("needs a GPU")
    tokens, labels = np.random.default_rng(1).integers(50257, size=(2, rows), dtype=np.int32)
    table = 0.05 * normal_arrays(table=(50257, 768))["table"]

    def gradient(loss, amp):
        def function(t):
            logits = e.tanh(20 * e.gather(t["table"], t["tokens"]))[:, ::-1] @ t["table"].mT
            return {"gradient": e.grad(loss(logits, t["labels"]).sum(), [t["table"]])[0]}

        state = device.state()
        state.update({"table": table, "tokens": tokens, "labels": labels})
        e.jit(function, state, amp)()
        return state["gradient"]

    found = gradient(partial(surprises, is_mixed=amp != "off"), amp)
    assert_close(found, gradient(by_the_book, "off"), TOLERANCE[amp], "gradient")


def test_classes_that_are_ruled_out_and_logits_far_apart():
    logits = np.full((2, 384), -np.inf, np.float32)
    logits[:, 300:302] = [[1e8, 1e8], [0, -200]]
    x = placeholder("x", logits.shape)
    each = in_parts(x, e.constant(np.array([300, 301], np.int32)))
    found = evaluate({"each": each, "by x": e.grad(each.sum(), [x])[0]}, {"x": logits})
    np.testing.assert_allclose(found["each"], [np.log(2), 200], rtol=1e-6)
    np.testing.assert_allclose(found["by x"], np.pad([[-0.5, 0.5], [1, -1]], [(0, 0), (300, 82)]), atol=1e-6)


@pytest.mark.parametrize(
    ("target", "amp", "rows"), [(CPU, "off", 2048), (PORTABLE_GPU, "off", 2048), (H100, "bf16", 16384)]
)
def test_a_step_never_holds_all_logits(target, amp, rows):
    x, table = placeholder("x", (rows, 128)), placeholder("table", (50257, 128))
    batch = Batch(e.tanh(x) @ table.mT, placeholder("labels", (rows,), "int32"), is_mixed=amp != "off")
    total = CrossEntropy().build(batch)["total"]
    graph = dict(zip(["loss", "by x", "by table"], [total, *e.grad(total, [x, table])], strict=True))
    assert sum(make_plan(with_precision(graph, amp), target).memory.arenas) < 0.6 * 4 * rows * 50257


@pytest.mark.parametrize(("rows", "part_rows"), [(2048, 1024), (3072, 1536), (16384, 4096)])
def test_a_step_holds_one_part_and_one_gradient_of_a_tied_head(rows, part_rows):
    table, tokens = placeholder("table", (50304, 768)), placeholder("tokens", (rows,), "int32")
    total = surprises(e.tanh(e.gather(table, tokens)) @ table.mT, tokens, is_mixed=True).sum()
    graph = {"loss": total, "table": table - e.grad(total, [table])[0]}
    logits, rounded_table, per_row = 2 * part_rows * 50304, table.nbytes // 2, 16 * 768
    most = logits + table.nbytes + rounded_table + rows * per_row + 2**25
    assert sum(make_plan(with_precision(graph, "bf16"), H100).memory.arenas) < most


def test_a_profile_counts_one_read_of_the_logits():
    logits = placeholder("logits", (512, 8192))
    plan = make_plan({"each": in_parts(logits, placeholder("labels", (512,), "int32"))}, H100)
    assert logits.nbytes < sum(launch.bytes_moved for launch in plan.launches) < 1.1 * logits.nbytes
