"""The bench models' training steps, and devices to plan them for. Planning needs no driver."""

from dataclasses import replace
from pathlib import Path

from cltrain.engine import open_device
from cltrain.engine.kernels.matrix_unit import DPAS_8, DPAS_16, RDNA3, RDNA4, TENSOR_CORES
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
    matrix_unit=TENSOR_CORES,
    nvidia_arch=90,
    warpgroups=True,
    fused_attention=True,
    patches=True,
    bulk_copies=True,
    chains=True,
)
PORTABLE_GPU = Target("gpu", 64, max_buffer_bytes=2**32)
_AMD = Target("gpu", 40, local_bytes=2**16, max_buffer_bytes=2**33, held_share=1 / 2)
_INTEL = Target("gpu", 64, max_group_size=1024, local_bytes=2**16, max_buffer_bytes=2**32)
# By their compilers' names, as 16-bit programs see them. Ponte Vecchio has Battlemage's sub-groups of 16.
CHIPS = {
    "gfx1030": _AMD,
    "gfx1100": replace(_AMD, matrix_unit=RDNA3),
    "gfx1201": replace(_AMD, matrix_unit=RDNA4),
    "dg2": replace(_INTEL, matrix_unit=DPAS_8),
    "pvc": replace(_INTEL, matrix_unit=DPAS_16),
}
CPU = Target("cpu", 2, 16, max_buffer_bytes=2**32)


def bench_graph(model, amp, *overrides):
    step = prepare_step(
        load_experiment(BENCH / f"{model}.yaml", [f"amp={amp}", *overrides]), open_device("numpy")
    )
    return with_precision(dict(step.function({}, step.state.tensors)), amp)
