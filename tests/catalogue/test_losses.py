"""Each loss and its gradient match PyTorch's, on a batch whose last rows are padding."""

from itertools import combinations, permutations

import numpy as np
import pytest
import yaml

from cltrain.data.description import Target
from cltrain.engine import grad, open_device
from cltrain.nn import Batch, Loss
from tests.catalogue.running import assert_close, run
from tests.nn.objectives import classes, objective_of

ROWS, PADDING, CLASSES = 11, 2, 5
WEIGHTS = [0.5, 2, 1, 0.25, 3]
# One class has a single sample, which is no anchor.
GROUPS = np.array([0, 1, 0, 2, 1, 1, 0, 3, 2, 0, 1, 0, 2])


def problem(name):
    """Outputs, targets and what those are."""
    random, rows = np.random.default_rng(0), ROWS + PADDING
    scores, maps = random.normal(0, 2, (rows, CLASSES)), random.normal(0, 2, (rows, 3, 7, CLASSES))
    return {
        "classes": (scores, random.integers(CLASSES, size=rows), classes(5)),
        "soft": (scores, random.dirichlet(np.ones(CLASSES), rows), classes(5, soft=True)),
        "binary": (scores[:, :1], random.integers(2, size=rows), classes(2)),
        "labels": (scores, random.integers(2, size=scores.shape) * 1.0, classes(5, task="multi_label")),
        "pixels": (maps, random.integers(CLASSES, size=(rows, 3, 7)), classes(5)),
        "holes": (maps, random.integers(CLASSES + 1, size=(rows, 3, 7)), classes(6, ignored="c")),
        "values": (scores, random.normal(size=scores.shape), Target(task="regression")),
        "quantiles": (
            scores[:, :4],
            random.normal(size=(rows, 2)),
            Target(task="regression", columns=("a", "b")),
        ),
        "embeddings": (scores / 4, GROUPS, classes(4)),
    }[name]


def closed_up(y):
    """The labels of "holes" as PyTorch takes them."""
    return (y - (y > 2).long()).masked_fill(y == 2, -100)


def dice(shares, truth):
    overlap, size = (shares * truth).sum((1, 2)), (shares + truth).sum((1, 2))
    return (1 - (2 * overlap + 1) / (size + 1)).mean()


def dice_with_holes(F, x, y):
    known = (y != 2)[..., None]
    return dice(x.softmax(-1) * known, F.one_hot(closed_up(y).clamp(min=0), CLASSES) * known)


def softmax_focal(F, x, y):
    surprise = F.cross_entropy(x, y, reduction="none")
    return (x.new_tensor(WEIGHTS)[y] * (1 - (-surprise).exp()) ** 1.5 * surprise).mean()


def sigmoid_focal(F, x, y):
    surprise = F.binary_cross_entropy_with_logits(x, y, reduction="none")
    return ((0.25 * y + 0.75 * (1 - y)) * (1 - (-surprise).exp()) ** 2 * surprise).mean()


def triplets(mining, margin, power=1):
    def peer(F, x, y):
        chosen = []
        for a in range(len(x)):
            others = [*range(a + 1, len(x)), *range(a)]
            if mining == "batch_hard":
                others.sort(key=lambda i: float((x[a] - x[i]).detach().norm()) * (-1 if y[i] == y[a] else 1))
            found = [(a, p, n) for p in others if y[p] == y[a] for n in others if y[n] != y[a]]
            chosen += found if mining == "batch_all" else found[:1]
        return F.triplet_margin_with_distance_loss(
            *(x[list(rows)] for rows in zip(*chosen, strict=True)),
            distance_function=lambda a, b: F.pairwise_distance(a, b, eps=0) ** power,
            margin=margin,
        )

    return peer


def contrastive(F, x, y):
    signs = x.new_tensor([1 if a == b else -1 for a, b in combinations(y, 2)])
    return (F.hinge_embedding_loss(F.pdist(x), signs, margin=1.5, reduction="none") ** 2).mean()


def info_nce(F, x, y):
    scores = F.cosine_similarity(x[:, None], x[None], dim=-1) / 0.2
    pairs = [(a, p) for a, p in permutations(range(len(x)), 2) if y[a] == y[p]]
    rivals = [scores[a, [p, *(n for n in range(len(x)) if y[n] != y[a])]] for a, p in pairs]
    return sum(F.cross_entropy(each, y.new_tensor(0)) for each in rivals) / len(pairs)


def pinball(F, x, y):
    low, median = x[:, :2], x[:, 2:]
    return (0.2 * F.relu(y - low) + 0.8 * F.relu(low - y) + 0.5 * (y - median).abs()).mean() / 2


CASES = {
    "cross_entropy": ("classes", lambda F, x, y: F.cross_entropy(x, y)),
    f"cross_entropy: {{label_smoothing: 0.1, class_weights: {WEIGHTS}}}": (
        "classes",
        lambda F, x, y: F.cross_entropy(x, y, x.new_tensor(WEIGHTS), label_smoothing=0.1),
    ),
    "cross_entropy: {label_smoothing: 0.2, class_weights: {b: 3}}": (
        "soft",
        lambda F, x, y: F.cross_entropy(x, y, x.new_tensor([1, 3, 1, 1, 1]), label_smoothing=0.2),
    ),
    "cross_entropy: 0.1": (
        "holes",
        lambda F, x, y: F.cross_entropy(x.movedim(-1, 1), closed_up(y), label_smoothing=0.1),
    ),
    f"nll: {WEIGHTS}": (
        "pixels",
        lambda F, x, y: F.nll_loss(x.log_softmax(-1).flatten(0, 2), y.flatten(), x.new_tensor(WEIGHTS)),
    ),
    "binary_cross_entropy: 0.2": (
        "binary",
        lambda F, x, y: F.binary_cross_entropy_with_logits(x[:, 0], y.double() * 0.8 + 0.1),
    ),
    f"binary_cross_entropy: {{pos_weight: {WEIGHTS}}}": (
        "labels",
        lambda F, x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=x.new_tensor(WEIGHTS)),
    ),
    f"focal: {{gamma: 1.5, class_weights: {WEIGHTS}}}": ("classes", softmax_focal),
    "focal: {alpha: 0.25}": ("labels", sigmoid_focal),
    "hinge: 0.7": ("classes", lambda F, x, y: F.multi_margin_loss(x, y, margin=0.7)),
    "hinge: {squared: true}": ("classes", lambda F, x, y: F.multi_margin_loss(x, y, p=2)),
    "hinge": ("binary", lambda F, x, y: F.margin_ranking_loss(x[:, 0], 0 * x[:, 0], 2 * y - 1, margin=1)),
    "dice": ("pixels", lambda F, x, y: dice(x.softmax(-1), F.one_hot(y, CLASSES))),
    "dice: {loss_weight: 0.5}": ("holes", lambda F, x, y: 0.5 * dice_with_holes(F, x, y)),
    "dice: 1": ("labels", lambda F, x, y: dice(x.sigmoid()[..., None], y[..., None])),
    "mse": ("values", lambda F, x, y: F.mse_loss(x, y)),
    "l1": ("values", lambda F, x, y: F.l1_loss(x, y)),
    "huber: 0.6": ("values", lambda F, x, y: F.huber_loss(x, y, delta=0.6)),
    "quantile: [0.5, 0.2]": ("quantiles", pinball),
    "triplet: 0.5": ("embeddings", triplets("plain", 0.5)),
    "triplet: {mining: batch_hard, margin: 0.2}": ("embeddings", triplets("batch_hard", 0.2)),
    "triplet: {mining: batch_all, squared: true}": ("embeddings", triplets("batch_all", 1, power=2)),
    "contrastive: 1.5": ("embeddings", contrastive),
    "info_nce: 0.2": ("embeddings", info_nce),
}
COVERS = {"loss": CASES}
OF_EMBEDDINGS = [case for case, (name, _) in CASES.items() if name == "embeddings"]


def loss_and_gradient(device, case, outputs, targets, about, padding=PADDING):
    objective = objective_of(about, [Loss.parse(yaml.safe_load(case))])

    def function(tensors):
        batch = Batch(tensors["x"], tensors["y"], tensors["weight"] if padding else None)
        loss = objective.loss({"output": [batch]})
        return {"loss": loss, "gradient": grad(loss, [tensors["x"]])[0]}

    weight = (np.arange(len(outputs)) < len(outputs) - padding) * 1.0
    found = run(device, function, {"x": outputs, "y": targets, "weight": weight})
    return found["loss"], found["gradient"]


@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradient_match_pytorch(device, torch, case):
    name, peer = CASES[case]
    outputs, targets, about = problem(name)
    x = torch.tensor(outputs, requires_grad=True)
    expected = peer(torch.nn.functional, x[:ROWS], torch.tensor(targets[:ROWS]))
    expected.backward()
    padded = loss_and_gradient(device, case, outputs, targets, about)
    whole = loss_and_gradient(open_device("numpy"), case, outputs[:ROWS], targets[:ROWS], about, padding=0)
    for loss, gradient in (padded, whole):
        assert_close(loss, expected, "loss")
        assert_close(gradient, x.grad[: len(gradient)], "gradient")


@pytest.mark.parametrize("case", [*OF_EMBEDDINGS, "triplet: {mining: batch_all}"])
@pytest.mark.parametrize("value", [0.0, 0.3])
def test_gradients_are_finite_where_all_embeddings_coincide(device, case, value):
    outputs, targets, about = problem("embeddings")
    loss, gradient = loss_and_gradient(device, case, np.full_like(outputs, value), targets, about)
    assert 0 < loss < 10
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("case", [case for case in OF_EMBEDDINGS if "contrastive" not in case])
@pytest.mark.parametrize("labels", [np.zeros_like(GROUPS), np.arange(len(GROUPS))], ids=["alike", "unlike"])
def test_a_batch_with_no_valid_triplet_costs_nothing(device, case, labels):
    outputs, _, about = problem("embeddings")
    loss, gradient = loss_and_gradient(device, case, outputs, labels, about)
    assert loss == 0
    assert not gradient.any()


@pytest.mark.parametrize("case", CASES)
def test_large_outputs_stay_finite_and_a_nan_shows(case):
    outputs, targets, about = problem(CASES[case][0])
    loss, gradient = loss_and_gradient(open_device("numpy"), case, outputs * 1e4, targets, about)
    assert np.isfinite(loss) and np.isfinite(gradient).all()
    outputs[0] = np.nan
    assert np.isnan(loss_and_gradient(open_device("numpy"), case, outputs, targets, about)[0])
