"""Other vendors' limits, imposed on whichever device the tests run on."""

import re

import pytest

from cltrain.engine import open_device
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl import launch_list
from cltrain.engine.opencl.checks import checks_for
from cltrain.experiment.config import parse_experiment
from tests.engine.bench_plans import bench_graph
from tests.engine.compare import assert_close, check, normal_arrays
from tests.tiny import prepare_step

FIELDS = ("compute_units", "max_group_size", "local_bytes", "alignment", "max_arguments", "max_buffer_bytes")
# All have the least room for arguments that OpenCL allows. Mali's largest buffer is its least too.
VENDORS = {
    "amd": (40, 256, 65536, 128, 85, 2**32),
    "intel": (512, 1024, 65536, 128, 85, 2**32),
    "apple": (8, 256, 32768, 4096, 85, 3 * 2**29),
    "mali": (2, 384, 32768, 128, 85, 2**27),
}
CONFIG = """\
data: {source: {random: {shape: [8, 8, 3], classes: 3, samples: 32}}, batch_size: 8, validation: 0}
model:
  - conv2d: {filters: 8, kernel_size: 3, padding: same, use_bias: false}
  - batch_norm
  - silu
  - depthwise_conv2d: {kernel_size: 3, padding: same, use_bias: false}
  - batch_norm
  - avg_pool: 2
  - flatten
  - dense: $outputs
optimizer: {sgd: {lr: 0.05, momentum: 0.9}}
amp: "off"
"""


def limits_of(vendor):
    return {"kind": "gpu", **dict(zip(FIELDS, VENDORS[vendor], strict=True))}


def assert_within(plan, target):
    assert max(plan.memory.arenas, default=0) <= target.max_buffer_bytes
    assert all(offset % target.alignment == 0 for _, offset in plan.memory.places.values())
    for source in plan.sources:
        assert source.group_size <= target.max_group_size
        assert 8 * len(source.buffers) + 4 * len(source.offsets) <= 1024
        assert int(re.search(r"(\d+) bytes of local memory", source.text)[1]) <= target.local_bytes
        code = re.sub(r"//.*", "", source.text)
        # A pointer to half is core OpenCL; a value of it is not. A literal without its f is a double.
        assert not re.findall(r"OPENCL EXTENSION|\basm\b|__asm|double|\bhalf\d*\b(?! \*)|convert_half", code)
        assert not re.findall(r"(?<![\w.])\d+\.\d*(?:e[-+]?\d+)?(?![\w.])", code)


def trained(device):
    step = prepare_step(parse_experiment(CONFIG, "limits.yaml", ()), device)
    program = step.compile()
    for _ in range(4):
        program()
    return program, {name: step.state[name] for name in step.changing}


@pytest.mark.slow
@pytest.mark.parametrize("vendor", VENDORS)
def test_training_matches_the_reference(device, vendor):
    # So small a model needs smaller buffers than any device has, to be spread over several.
    limited = device.limited(**limits_of(vendor) | {"max_buffer_bytes": 2**15})
    program, found = trained(limited)
    assert_within(program.plan, limited.target)
    assert len(program.plan.memory.arenas) > 1
    for name, wanted in trained(open_device("numpy"))[1].items():
        assert_close(found[name], wanted, 2e-5, name)


@pytest.mark.parametrize(
    ("vendor", "amp"), [("amd", "fp16"), ("intel", "bf16"), ("apple", "fp16"), ("mali", "off")]
)
def test_a_full_sized_step_keeps_to_the_limits_and_to_core_opencl(vendor, amp):
    target = Target(**limits_of(vendor))
    assert_within(make_plan(bench_graph("cnn", amp), target), target)


def test_every_family_keeps_to_the_limits_and_to_core_opencl(device):
    limited = device.limited(**limits_of("apple"))
    for each in checks_for(limited):
        assert_within(make_plan(each.graph, limited.target, each.schedules), limited.target)


def test_a_kernel_that_needs_smaller_groups_gets_them(device, monkeypatch):
    def function(tensors):
        return {"y": tensors["x"] @ tensors["w"]}

    device, arrays = device.limited(**limits_of("mali")), normal_arrays(x=(37, 50), w=(50, 19))
    tuned_for_full_groups = check(device, function, arrays).plan.schedules
    monkeypatch.setattr(launch_list, "largest_group", lambda kernel, cl_device: 96)
    program = check(device.with_schedules(tuned_for_full_groups), function, arrays)
    assert {source.group_size for source in program.plan.sources} == {64}
