"""What the cases of every family share."""

import numpy as np

from cltrain.engine import jit


def run(device, function, arrays):
    """The arrays that `function` makes of these, by name, as one program on the device."""
    state, names = device.state(), []
    state.update(arrays)

    def traced(tensors):
        results = function(tensors)
        names.extend(results)
        return {f"result/{name}": result for name, result in results.items()}

    jit(traced, state)()
    return {name: state[f"result/{name}"] for name in names}


def assert_close(found, expected, label="", tolerance=2e-5):
    """To a share of the largest value, since float32 sums lose their small results' digits."""
    expected = np.asarray(expected.detach() if hasattr(expected, "detach") else expected)
    assert found.shape == expected.shape, label
    assert np.isfinite(found).all(), label
    scale = max(float(np.abs(expected).max()), 1e-2)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=label)
