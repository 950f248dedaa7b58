"""Kernels for GPUs that CI lacks must at least compile. Only such a GPU can show that they are right."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.opencl.limits import NVIDIA_LOCAL_KB
from cltrain.engine.tracing import with_precision
from tests.benchmarks import spills
from tests.conftest import skip_outside_ci
from tests.engine import vendor_compilers
from tests.engine.bench_plans import H100, bench_graph
from tests.engine.cross_compilers import CompilerError, CrossCompilers
from tests.engine.kernels.test_attention import CASES, case, traced

pytestmark = pytest.mark.slow


def earlier_nvidia(arch):
    local_bytes = 1024 * NVIDIA_LOCAL_KB[arch]
    return replace(
        H100, nvidia_arch=arch, local_bytes=local_bytes, warpgroups=False, patches=False, bulk_copies=False
    )


TARGETS = {"sm_90": H100, "sm_86": earlier_nvidia(86), "sm_80": earlier_nvidia(80)}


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
    ],
)
def test_a_misspelt_instruction_is_refused(compilers, gpu, right, wrong):
    plan = make_plan(with_precision(traced(*case("plain")), "bf16"), TARGETS[gpu])
    source = next(source for source in plan.sources if right in source.text)
    with pytest.raises(CompilerError, match=wrong.split(".")[-1]):
        compilers.compile(replace(source, text=source.text.replace(right, wrong)), TARGETS[gpu])


@pytest.fixture(scope="module")
def usage():
    if not vendor_compilers.are_installed():
        skip_outside_ci("clang-22, rocm-device-libs or ocloc is not installed")
    return vendor_compilers.usage


@pytest.mark.parametrize(
    ("chip", "model", "amp"),
    [
        ("gfx1030", "bench/transformer", "off"),
        ("gfx1100", "bench/awkward", "fp16"),
        ("gfx1201", "bench/resnet18", "bf16"),
        ("dg2", "bench/transformer", "bf16"),
        ("gfx1100", "recurrent", "off"),
        ("pvc", "bench/awkward", "fp16"),
    ],
)
def test_the_longest_launches_have_matrix_instructions_and_no_spills(usage, chip, model, amp):
    """tests/benchmarks/spills.py does the same for every launch of every model."""
    texts = spills.sources_of(spills.step_of(model, amp), amp, chip)
    sample = sorted({spills.form_of(text): text for text in texts}.values(), key=len)[-6:]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda text: usage(text, chip), sample))
    assert [spills.fault(*each, chip, amp) for each in zip(sample, found, strict=True)] == [None] * 6
    assert any(each.matrix_instructions for each in found) == (amp != "off")


@pytest.mark.parametrize(
    ("chip", "model", "amp", "part"),
    [
        ("dg2", "bench/held_out/resnet34", "fp16", "map: 24576 elements"),
        ("gfx1030", "bench/mobilenet_v2", "off", "(9 x 200704) @ (200704 x 144)"),
        ("gfx1100", "detector", "off", "(1, 3200, 96)"),
    ],
    ids=["pooled", "depthwise", "odd turns"],
)
def test_many_loads_in_a_row_fit_the_registers(usage, chip, model, amp, part):
    texts = [text for text in spills.sources_of(spills.step_of(model, amp), amp, chip) if part in text]
    assert {usage(text, chip).spilled for text in texts} == {0}


@pytest.mark.parametrize("chip", ["gfx1030", "dg2"])
def test_a_spill_is_seen(usage, chip):
    text = """#define EACH _Pragma("unroll") for (int i = 0; i < 300; i++)
    kernel __attribute__((reqd_work_group_size(256, 1, 1))) void launch(global float *x, int turns) {
      float held[300];
      EACH held[i] = x[get_global_id(0) + 999 * i];
      while (turns--) EACH held[i] *= held[(i + 1) % 300];
      EACH x[get_global_id(0) + 999 * i] = held[i];
    }"""
    assert usage(text, chip).spilled > 0


def test_a_product_that_the_compiler_drops_is_seen(usage):
    texts = spills.sources_of(spills.step_of("bench/mlp", "bf16"), "bf16", "pvc")
    text = min((text for text in texts if "MatrixTiles" in text), key=len)
    assert spills.fault(text, usage(text, "dg2"), "dg2", "bf16") == "has 0 matrix instructions"
