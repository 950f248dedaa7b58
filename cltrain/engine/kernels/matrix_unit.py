"""A GPU's matrix unit as data: the product that one instruction makes, and how the lanes hold it."""

from dataclasses import dataclass

from cltrain.engine.graph.dtypes import DType


@dataclass(frozen=True)
class Fragment:
    """A lane's part of an operand: `terms` consecutive terms of the sum, for each of `sides` rows or columns.

    Lanes go across the operand first, and then along the sum. Those that are left over hold it again.
    """

    sides: int
    terms: int
    c_type: str
    """As the function takes it. `{}` stands for short with bfloat16, and for half with float16."""

    @property
    def words(self) -> int:
        return self.sides * self.terms // 2


@dataclass(frozen=True)
class Builtin:
    """A function of the vendor's OpenCL C that takes (a, b, sums) and gives the new sums, a float8."""

    name: str
    """`{0}` stands for bf16 or f16."""
    a: Fragment
    b: Fragment
    row_steps: tuple[int, int]
    """Sum i of a lane is in column `lane % columns`. Its row has these factors of `lane / columns` and i."""
    preamble: str
    """What the source needs before a call. It may name `{name}`, and the types `{a}` and `{b}`."""
    attribute: str = ""
    """Of a kernel that calls it."""

    def names(self, dtype: DType) -> dict[str, str]:
        """The function, and the C types of its operands."""
        label, element = ("bf16", "short") if dtype == "bfloat16" else ("f16", "half")
        a, b = (fragment.c_type.format(element) for fragment in (self.a, self.b))
        return {"name": self.name.format(label), "a": a, "b": b}


@dataclass(frozen=True)
class MatrixUnit:
    """The `lanes` of a sub-group multiply rows x depth by depth x columns, in bfloat16 or float16."""

    name: str
    lanes: int
    rows: int
    columns: int
    depth: int
    builtin: Builtin | None = None
    """None if OpenCL C cannot reach the unit, which then has schedules of its own."""
    types: tuple[DType, ...] = ("bfloat16", "float16")


TENSOR_CORES = MatrixUnit("tensor cores", 32, 16, 8, 16)

_HALF = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"
_WMMA = "__builtin_amdgcn_wmma_f32_16x16x16_{0}_w32"
_WHOLE_SUM, _HALF_SUM = Fragment(1, 16, "{}16"), Fragment(1, 8, "{}8")
RDNA3 = MatrixUnit("RDNA3's WMMA", 32, 16, 16, 16, Builtin(_WMMA, _WHOLE_SUM, _WHOLE_SUM, (1, 2), _HALF))
RDNA4 = MatrixUnit(
    "RDNA4's WMMA", 32, 16, 16, 16, Builtin(f"{_WMMA}_gfx12", _HALF_SUM, _HALF_SUM, (8, 1), _HALF)
)


def _dpas(lanes: int, a: Fragment) -> MatrixUnit:
    """At a sub-group size other than the device's least, the compiler silently drops the product."""
    builtin = Builtin(
        "intel_sub_group_{0}_{0}_matrix_mad_k16",
        a,
        Fragment(1, 16, "int8"),
        (0, 1),
        "__attribute__((overloadable)) float8 {name}({a}, {b}, float8);",
        f"intel_reqd_sub_group_size({lanes})",
    )
    return MatrixUnit(f"DPAS in sub-groups of {lanes}", lanes, 8, lanes, 16, builtin)


DPAS_8, DPAS_16 = _dpas(8, Fragment(8, 2, "int8")), _dpas(16, Fragment(8, 1, "short8"))
