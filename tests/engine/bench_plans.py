"""The bench models' training steps, and devices to plan them for. Planning needs no driver."""

from pathlib import Path

from cltrain.engine import open_device
from cltrain.engine.kernels.target import Target
from cltrain.engine.tracing import with_precision
from cltrain.experiment.config import load_experiment
from tests.tiny import prepare_step

BENCH = Path(__file__).parents[2] / "configs" / "bench"
H100 = Target(
    "gpu",
    compute_units=132,
    max_group_size=1024,
    local_bytes=227 * 1024,
    max_arguments=128,
    max_buffer_bytes=2**34,
    nvidia_arch=90,
    warpgroups=True,
    fused_attention=True,
    patches=True,
    bulk_copies=True,
    chains=True,
)
PORTABLE_GPU = Target("gpu", 64, max_buffer_bytes=2**32)
CPU = Target("cpu", 2, 16, max_buffer_bytes=2**32)


def bench_graph(model, amp, *overrides):
    step = prepare_step(
        load_experiment(BENCH / f"{model}.yaml", [f"amp={amp}", *overrides]), open_device("numpy")
    )
    return with_precision(dict(step.function({}, step.state.tensors)), amp)
