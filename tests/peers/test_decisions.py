"""relu and max_pool alone on the device. From the same inputs no decision can flip, so the bound is tight."""

import numpy as np
import pytest

from cltrain.engine import grad, jit, max_pool, relu

# name: (ours, PyTorch's given its `functional` module)
CASES = {
    "relu": (relu, lambda f, x: f.relu(x)),
    "max_pool": (lambda x: max_pool(x, (2, 2), (2, 2)), lambda f, x: f.max_pool2d(x, 2)),
    "max_pool, overlapping and padded": (
        lambda x: max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))),
        lambda f, x: f.max_pool2d(x, 3, 2, 1),
    ),
    "relu, then max_pool": (
        lambda x: max_pool(relu(x), (2, 2), (2, 2)),
        lambda f, x: f.max_pool2d(f.relu(x), 2),
    ),
}


@pytest.mark.parametrize("shape", [(16, 28, 28, 32), (16, 13, 11, 3)], ids=["even", "odd"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(device, torch, name, shape):
    ours, theirs = CASES[name]
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    x[::2] = x[::2].round()  # Half of the samples are full of ties and exact zeros.
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = theirs(torch.nn.functional, leaf.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    upstream = rng.standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(upstream, dtype=torch.float64))

    def step(tensors):
        y = ours(tensors["x"])
        return {"y": y, "gradient": grad((y * tensors["upstream"]).sum(), [tensors["x"]])[0]}

    state = device.state()
    state.update({"x": x, "upstream": upstream})
    jit(step, state)()
    np.testing.assert_allclose(state["y"], expected.detach().numpy(), rtol=0, atol=1e-5)
    np.testing.assert_allclose(state["gradient"], leaf.grad.numpy(), rtol=0, atol=1e-5)
