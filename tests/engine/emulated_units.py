"""Runs AMD's and Intel's matrix instructions on any device, with the lanes' operands shared in local memory.

The layouts follow the vendors' documents, and take nothing from the engine's description of the units.
"""

import re

from cltrain.engine.opencl.device import OpenCLDevice

# The lanes, and term k of a lane's sum i. A(lane, n) and B(lane, n) are the n-th values that a lane passes.
INSTRUCTIONS = {
    r"wmma_f32_16x16x16_b?f16_w32\(": (32, "A(2 * i + lane / 16 * 17, k) * B(lane, k)"),
    r"wmma_f32_16x16x16_b?f16_w32_gfx12\(": (
        32,
        "A(lane / 16 * 8 + i + k / 4 % 2 * 16, k / 8 * 4 + k % 4)"
        " * B(lane % 16 + k / 4 % 2 * 16, k / 8 * 4 + k % 4)",
    ),
    r"matrix_mad_k16\(as_int8": (8, "A(k / 2, 2 * i + k % 2) * B(lane, k)"),
    r"matrix_mad_k16\(as_short8": (16, "A(k, i) * B(lane, k)"),
}
_ROOM = 256 * 64
_EMULATION = """
#define VALUE(at) {value}
#define A(lane, n) VALUE(mates + 32 * (lane) + (n))
#define B(lane, n) VALUE(mates + 32 * (lane) + 16 + (n))
INLINE float8 emulated(local const ushort *shared, const int item) {{
  const int lane = item % {lanes};
  local const ushort *mates = shared + 32 * (item - lane);
  float sums[8] = {{0}};
  barrier(CLK_LOCAL_MEM_FENCE);
  _Pragma("unroll 1") for (int n = 0; n < 128; n++) {{
    const int i = n / 16, k = n % 16;
    sums[i] += {term};
  }}
  barrier(CLK_LOCAL_MEM_FENCE);
  return vload8(0, sums);
}}
#define SHARED (local ushort *)(scratch - {room})
#define PASS(x, at) *(local __typeof__(x + x) *)(SHARED + 32 * item + at / 2) = x
#define {macro}(a, b, sums) {{ PASS(a, 0); PASS(b, 32); sums += emulated(SHARED, item); }}
"""


def emulated(source):
    def definition(match):
        [(lanes, term)] = [x for call, x in INSTRUCTIONS.items() if re.search(call, match[2])]
        assert "matrix_mad" not in match[2] or f"intel_reqd_sub_group_size({lanes})" in source
        value = "as_float((uint)*(at) << 16)" if "bf16" in match[2] else "vload_half(0, (local half *)(at))"
        return _EMULATION.format(value=value, lanes=lanes, term=term, room=_ROOM, macro=match[1])

    text, count = re.subn(r"#define (MULTIPLY_\w+)\(a, b, sums\) (.*)", definition, source)
    if not count:
        return source
    text = re.sub(r".*(intel_reqd_sub_group_size|overloadable.*matrix_mad|cl_khr_fp16).*", "", text)
    wider = rf"local uchar all[\1 + {_ROOM}] \2 local uchar *scratch = all + {_ROOM};"
    return re.sub(r"local uchar scratch\[(\d+)\] (.*;)", wider, text)


class EmulatingDevice(OpenCLDevice):
    """A GPU of few compute units, whose compiler knows all those instructions."""

    rewrite = staticmethod(emulated)

    def __init__(self, cl_device):
        super().__init__(cl_device)
        self.target = self.limited(kind="gpu", compute_units=2, max_group_size=256, local_bytes=2**15).target
        build, self.builder._bundle_size = self.builder._build, 1
        self.builder._compiles_serially = False
        self.builder._build = lambda source: build(self.rewrite(source))
