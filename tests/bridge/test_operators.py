"""Each operator's values and gradients, beside eager PyTorch's."""

import pytest

from tests.bridge.eager import Lambda, Pair, nn, torch

F = nn.functional
IDS = torch.tensor([[2, 0, 1], [1, 1, 0]])
LABELS = torch.tensor([1, -100, 3, 0, 2, 2])


def assigned(x, key, value):
    y = x.clone()
    y[key] = value
    return y


def filled_in(x):
    y = torch.zeros(2, 4, 5, 6)
    part = y[:, 1:3]  # A view from before the changes sees them.
    y[:, 0], y[:, 2, ::2] = x[:, 3], x[:, 1, ::2]
    y.transpose(2, 3)[0].add_(x[1].mT)
    return part * y[:, :2]


def partly_without_gradient(x):
    with torch.no_grad():
        fixed, view = x * 2, x[0]
    return x * fixed + x.detach().sin() + x.data.cos() + view


def attend(x, mask=None, **options):
    return F.scaled_dot_product_attention(x, x.cos(), x.sin(), mask, **options)


# x is (2, 4, 5, 6), held channels-last as after a convolution. ids is IDS, from the batch.
CASES = {
    "functions": lambda x, ids: x.exp() + x.tanh() + x.erf() + x.sin() * x.cos() - x.abs() + (-x).expm1(),
    "positive": lambda x, ids: (
        (p := x * x + 1).log() + p.sqrt() + p.rsqrt() + p.log1p() + p.log2() + p.log10()
    ),
    "powers": lambda x, ids: x**2 + x**3 + 2**x + x.exp() ** 1.5 + x.exp() ** x + x.exp2() + x.exp() ** -1,
    "alpha": lambda x, ids: torch.add(x, x.sin(), alpha=2) + torch.sub(x, 3, alpha=2) + (1 - x) / (2 + x * x),
    "rounding": lambda x, ids: (
        x * (x.floor() + x.ceil() + x.round() + x.trunc() + x.sign() + x.detach() // 0.3)
    ),
    "remainders": lambda x, ids: x % 0.7 + x.fmod(0.7) + x.div(0.3, rounding_mode="trunc"),
    "integers": lambda x, ids: (
        x[:, 0, 0, :3] * ((ids - 1) // 2 + (-ids) % 2 + ids**2 + ids / 2 + (ids & 1) + ids**0.5)
    ),
    "comparisons": lambda x, ids: (
        x * (((x > 0) & (x <= 1)) | ~(x != x[:1]) ^ (x.isnan() | x.isinf() | (x < -1)))
    ),
    "selecting": lambda x, ids: torch.where(x > 0, x, 0.5) + x.masked_fill(x[:1] < 0, 2) + x.maximum(x[:1]),
    "clamps": lambda x, ids: (
        x.clamp(-0.5, 0.5) + x.clamp(min=x[:1] - 1) + x.clamp_max(0.3) + x.clamp_min(0.1)
    ),
    "activations": lambda x, ids: sum(
        f(3 * x)
        for f in (F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.leaky_relu, F.softsign)
    ),
    "more_activations": lambda x, ids: sum(
        f(3 * x)
        for f in (F.hardswish, F.hardsigmoid, F.logsigmoid, F.softplus, F.sigmoid, F.softshrink, F.hardshrink)
    ),
    "activation_options": lambda x, ids: (
        F.gelu(x, approximate="tanh") + F.softplus(99 * x, 2) / 99 + F.celu(x, 2)
    ),
    "prelu_glu": lambda x, ids: F.glu(F.prelu(x, x[0, :, 0, 0])),
    "in_place": lambda x, ids: (
        (x * 2).add_(x).relu_().clone().mul_(3).unsqueeze_(0).transpose_(1, 2).clamp_(0.1, 4)
    ),
    "filled_in": lambda x, ids: filled_in(x),
    "without_gradient": lambda x, ids: partly_without_gradient(x),
    "like": lambda x, ids: x * torch.ones_like(x) + torch.full_like(x, 2) + x.new_zeros(6) + x.new_ones(1, 6),
    "views": lambda x, ids: (
        x.permute(0, 2, 3, 1).flatten(1, 2).unsqueeze(1).expand(-1, 2, -1, -1).reshape(4, -1).t()
    ),
    "cuts": lambda x, ids: (
        x[1, -3:, ::2, -1] + x.chunk(2)[0][0, 1:, :3, 0] + x.split([1, 3], 1)[1].unbind(3)[2][0, :, 2:]
    ),
    "joins": lambda x, ids: torch.cat(
        [torch.stack([x, x.flip(1, 3)], 1)[:, 1], torch.tensor([]), x[:, :0], x.roll(2, 3)], 1
    ),
    "repeats": lambda x, ids: x.repeat(2, 1, 2, 1, 1).repeat_interleave(2, dim=3),
    "pads": lambda x, ids: (
        sum(F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular"))
        + F.pad(x, (4, -1, 1, 1), value=2)
    ),
    "triangles": lambda x, ids: (x.tril(1) + x.triu(-1) * 2).diagonal(1, 2, 3) + x.diagonal(-1, 3, 2),
    "windows": lambda x, ids: x.unfold(2, 3, 2).sum() + F.unfold(x, 3, padding=1),
    "pixel_shuffle": lambda x, ids: F.pixel_unshuffle(F.pixel_shuffle(x, 2).flip(2), 2),
    "index": lambda x, ids: (
        x[:, ids, ids - 1].sum(-1) + x[ids[1], :, ids[0]].sum(-1).T[:2] + x[..., [0, -1]].sum()
    ),
    "index_select": lambda x, ids: x.index_select(2, ids[0]) + x[:, :, torch.tensor([1, 0, 1, 0, 1]) > 0],
    "index_put": lambda x, ids: assigned(x, x > 1, 0) + assigned(x, (slice(None), ids[0]), x[:, 1:].sin()),
    "gather": lambda x, ids: x[0, 0].gather(0, ids) + x[:, 1, :3].gather(2, ids[..., None])[..., 0],
    "scatter": lambda x, ids: x[0, 0].scatter_add(1, ids, x[1, 1, :2, :3]) + x[0, 1].scatter(0, ids[:1], 2.0),
    "index_add": lambda x, ids: x.index_add(1, ids[1], x[:, :3]),
    "one_hot": lambda x, ids: x[:, :3, 0] * F.one_hot(ids, 6),
    "embedding": lambda x, ids: F.embedding(ids, x[0, 0], padding_idx=1),
    "sums": lambda x, ids: (
        x.sum(1) + x.mean((0, 1)) + x.sum() + x.logsumexp(1) + x.prod(1) + x.cumsum(3)[:, 0]
    ),
    "extremes": lambda x, ids: (
        x.amax(1) + x.amin((1, 2), True)[:, 0] + x.max() + x.relu().max(1)[0] * x.min(1)[1]
    ),
    "booleans": lambda x, ids: (
        x[:, 0] * ((x > 1).any(1) + x.argmax(1) + (x > -1).all(1) + x.argmin() + (x > 0).sum(1))
    ),
    "spread": lambda x, ids: x.var(1) + x.std(1, correction=0) + torch.var_mean(x)[1] + x.relu().std(1),
    "norms": lambda x, ids: (
        sum(x.relu().norm(p, 1) for p in (1, 2, 3)) + x.norm(torch.inf, 1) + F.normalize(x)[:, 0]
    ),
    "top": lambda x, ids: (best := x.topk(3, 1))[0] * best[1] + x.topk(1, 1, largest=False)[0],
    "cumprod": lambda x, ids: x.cumprod(2) + x.sinh() + x.cosh() + x.sigmoid().tan() + (x / 9).atanh(),
    "cdist": lambda x, ids: torch.cdist(x, x) + torch.cdist(x, x.sin(), 1),
    "distributions": lambda x, ids: torch.distributions.Normal(x, x.exp()).log_prob(x.sin()),
    "safe_softmax": lambda x, ids: torch._safe_softmax(x.masked_fill(x < 0.5, -torch.inf), 1),
    "asserted": lambda x, ids: torch._assert_async(ids.max() < 3) or x,
    "softmax": lambda x, ids: x.softmax(1) + x.log_softmax(-1),
    "products": lambda x, ids: x @ x.mT + torch.einsum("abcd,abed->abec", x, x) + (x @ x[0, 0, 0])[..., None],
    "matrices": lambda x, ids: (
        torch.addmm(x[0, 0, 0, :5], x[0, 0], x[1, 1].T, beta=2)
        + torch.baddbmm(x[0, 0, :, :5], x[0], x[1].mT, alpha=3)
    ),
    "linear": lambda x, ids: (
        F.linear(x, x[0, 0], x[1, 1, :, 0]) + F.linear(x.contiguous(), x[0, 0], x[1, 1, :, 0]).relu_()
    ),
    "conv1d": lambda x, ids: F.conv1d(x[0], x[1, :, :, :3], None, 2, 1),
    "conv2d": lambda x, ids: F.conv2d(
        x, x[:, :2, :2, :3], x[:, 0, 0, 0], padding="same", dilation=2, groups=2
    ),
    "conv_transpose": lambda x, ids: F.conv_transpose2d(x, x.transpose(0, 1)[..., :3, :3], None, 2, 1, 1),
    "max_pool": lambda x, ids: F.max_pool2d(x, 3, 2, 1, ceil_mode=True).sum() + F.max_pool1d(x[0], 2),
    "avg_pool": lambda x, ids: (
        F.avg_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 2, ceil_mode=True) + F.avg_pool3d(x, 2).sum()
    ),
    "adaptive": lambda x, ids: (
        F.adaptive_avg_pool2d(x, (2, 4))
        + F.adaptive_avg_pool2d(x, 1)
        + F.adaptive_max_pool2d(x, (2, 4))
        + F.adaptive_max_pool2d(x, 1)
    ),
    "enlarging": lambda x, ids: sum(
        F.interpolate(x, None, 2, mode) for mode in ("nearest", "bilinear", "bicubic")
    ),
    "resizing": lambda x, ids: (
        sum(F.interpolate(x, (7, 4), None, mode) for mode in ("nearest", "nearest-exact", "bilinear"))
        + F.interpolate(x, (7, 4), None, "bilinear", True)
    ),
    "factors": lambda x, ids: F.interpolate(x, None, 1.7, "bilinear") + F.interpolate(x, None, 1.7),
    "layer_norm": lambda x, ids: (
        F.layer_norm(x, (5, 6), x[0, 0], x[0, 1]) + F.layer_norm(x, (6,)) + F.rms_norm(x, (6,), x[0, 0, 0])
    ),
    "other_norms": lambda x, ids: (
        F.group_norm(x, 2, x[0, :, 0, 0]) + F.instance_norm(x) + F.batch_norm(x, None, None, training=True)
    ),
    "attention": lambda x, ids: (
        attend(x) + attend(x, is_causal=True, scale=0.3) + attend(x[0]) + attend(x[None])[0]
    ),
    "attention_masks": lambda x, ids: (
        attend(x, x[:, :1, :, :5] > 0) + attend(x, x[0, :, :, :5]) + attend(x, torch.ones(5, 5).tril() > 0)
    ),
    "grouped_attention": lambda x, ids: F.scaled_dot_product_attention(
        x, x[:, :2, :3], x[:, 2:, :3, :4], enable_gqa=True
    ),
    "cross_entropy": lambda x, ids: (
        F.cross_entropy(x[0, :, 0].T, LABELS, x[1, :, 0, 0].detach().abs(), label_smoothing=0.1)
        + F.cross_entropy(x[..., :3, 0], ids, reduction="none")
        + F.cross_entropy(x, x.softmax(1))
    ),
    "distances": lambda x, ids: sum(
        f(x[0], x[1]) for f in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.cosine_similarity)
    ),
    "binary": lambda x, ids: (
        F.binary_cross_entropy((x[0] * 40).sigmoid(), (x[1] > 0).float())
        + F.binary_cross_entropy_with_logits(x[0].relu(), x[1].sigmoid(), pos_weight=torch.tensor(2.0))
    ),
    "kl_div": lambda x, ids: F.kl_div(x[0].log_softmax(1), x[1].softmax(1), reduction="batchmean"),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    torch.manual_seed(0)
    model = Lambda(
        lambda self, ids: CASES[name](self.x.permute(0, 3, 1, 2), ids),
        x=nn.Parameter(torch.randn(2, 5, 6, 4)),
    )
    Pair(model).check(IDS)
