"""Kernels for GPUs that CI lacks must at least compile. Only such a GPU can show that they are right."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.opencl.limits import NVIDIA_LOCAL_KB
from cltrain.engine.tracing import with_precision
from tests.conftest import skip_outside_ci
from tests.engine.bench_plans import H100, PORTABLE_GPU, bench_graph
from tests.engine.cross_compilers import CompilerError, CrossCompilers
from tests.engine.kernels.test_attention import CASES, case, traced

pytestmark = pytest.mark.slow


def earlier_nvidia(arch):
    local_bytes = 1024 * NVIDIA_LOCAL_KB[arch]
    return replace(
        H100, nvidia_arch=arch, local_bytes=local_bytes, warpgroups=False, patches=False, bulk_copies=False
    )


TARGETS = {"sm_90": H100, "sm_86": earlier_nvidia(86), "sm_80": earlier_nvidia(80), "amd": PORTABLE_GPU}


@pytest.fixture(scope="module")
def compilers():
    return CrossCompilers.find() or skip_outside_ci("clang, libclc or ptxas is not installed")


def compiled_text(compilers, graph, target):
    """The source of all the graph's launches, each of which has compiled."""
    sources = {source.text: source for source in make_plan(graph, target).sources}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda source: compilers.compile(source, target), sources.values()))
    return "".join(sources)


@pytest.mark.parametrize(
    ("gpu", "model", "amp", "parts"),
    [
        ("sm_90", "cnn", "fp16", ["wait_for_groups", "TensorCoreTiles"]),
        ("sm_90", "unet", "bf16", ["WarpgroupTiles", "PatchTiles", "in_turns=True"]),
        ("sm_90", "mobilenet_v2", "bf16", ["DepthwiseTiles"]),
        ("sm_90", "transformer", "bf16", ["// attention", "// scatter"]),
        ("sm_86", "awkward", "fp16", ["TensorCoreTiles"]),
        ("sm_80", "transformer", "bf16", ["// attention", "TensorCoreTiles"]),
        ("amd", "awkward", "fp16", ["LocalTiles"]),
        ("amd", "transformer", "off", ["LocalTiles", "// scatter"]),
    ],
)
def test_a_training_step_compiles(compilers, gpu, model, amp, parts):
    text = compiled_text(compilers, bench_graph(model, amp), TARGETS[gpu])
    assert [part for part in parts if part not in text] == []


@pytest.mark.parametrize("gpu", ["sm_90", "sm_86"])
@pytest.mark.parametrize("name", [name for name in CASES if name != "odd widths"])
def test_attention_compiles(compilers, gpu, name):
    text = compiled_text(compilers, with_precision(traced(*case(name)), "bf16"), TARGETS[gpu])
    assert "// attention" in text
    assert ("wgmma" in text) == (gpu == "sm_90")


@pytest.mark.parametrize(
    ("gpu", "right", "wrong"),
    [
        ("sm_90", "wgmma.fence", "wgmma.fench"),
        ("sm_86", "m16n8k16", "m16n8k24"),
        ("amd", "get_group_id", "get_gruop_id"),
    ],
)
def test_a_misspelt_instruction_is_refused(compilers, gpu, right, wrong):
    plan = make_plan(with_precision(traced(*case("plain")), "bf16"), TARGETS[gpu])
    source = next(source for source in plan.sources if right in source.text)
    with pytest.raises(CompilerError, match=wrong.split(".")[-1]):
        compilers.compile(replace(source, text=source.text.replace(right, wrong)), TARGETS[gpu])
