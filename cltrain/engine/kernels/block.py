"""A run of C statements: named values, index arithmetic, loads and stores."""

import itertools
import zlib
from collections.abc import Sequence

from cltrain.engine.graph.dtypes import HALVES, ITEM_BYTES, DType
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels import syntax
from cltrain.engine.kernels.index import LANE, Atom, Index, Mask
from cltrain.engine.kernels.kernel import Buffer, Kernel, Parameter
from cltrain.engine.kernels.rendering import render
from cltrain.engine.kernels.syntax import MEMORY_TYPES, Value, register_type, suffix
from cltrain.engine.kernels.target import Target


class Function:
    """What the blocks of one kernel share: its parameters and the helpers that it calls."""

    def __init__(self, kernel: Kernel, target: Target):
        self.kernel = kernel
        self.target = target
        self.helpers: dict[str, str] = {}
        self.parameters: dict[Buffer, Parameter] = {}
        for prefix, nodes in (("out", kernel.writes), ("in", kernel.reads)):
            for number, node in enumerate(nodes):
                parameter = Parameter(f"{prefix}{number}", node.dtype, written=prefix == "out")
                self.parameters.setdefault(kernel.buffer_of(node), parameter)

    def pointer(self, node: Tensor) -> str:
        return self.parameters[self.kernel.buffer_of(node)].name

    def parts(self, node: Tensor) -> tuple[Tensor, ...]:
        """The stored tensors from which the node's elements are read."""
        return node.inputs if node.op == "joined" and node not in self.kernel.reads else (node,)

    def half_helpers(self, dtype: DType, width: int) -> str:
        """Declares the type NAME with pack_NAME and unpack_NAME, and returns NAME."""
        name = f"{dtype}x{width}"
        if name not in self.helpers:
            ptx = self.target.nvidia_arch >= 80
            self.helpers[name] = render("half", name=name, dtype=dtype, width=width, n=suffix(width), ptx=ptx)
        return name

    def stored_type(self, dtype: DType, width: int) -> str:
        return self.half_helpers(dtype, width) if dtype in HALVES else MEMORY_TYPES[dtype] + suffix(width)

    def unaligned(self, c_type: str) -> str:
        """For CPUs: the type at any address. PoCL's vload and vstore may take their elements one by one."""
        self.helpers[f"any_{c_type}"] = (
            f"typedef {c_type} any_{c_type} __attribute__((aligned(1), may_alias));"
        )
        return f"any_{c_type}"

    def aligned_load(self, node: Tensor, c_type: str, width: int, address: str, masked: bool) -> str:
        size = width * ITEM_BYTES[node.dtype]
        written = any(self.parameters[self.kernel.buffer_of(part)].written for part in self.parts(node))
        if not self.target.nvidia_arch or size < 4 or written:
            return f"*(global const {c_type} *)({address})"
        name = f"read_{size}{'_if_needed' * masked}"
        self.helpers[name] = render("read_only", name=name, bytes=size, masked=masked)
        return f"as_{c_type}({name}({address}))"

    def table(self, entries: tuple[int, ...]) -> str:
        listed = ", ".join(map(str, entries))
        name = f"table_{zlib.crc32(listed.encode()):08x}"
        self.helpers[name] = f"constant int {name}[] = {{{listed}}};"
        return name


class Block:
    def __init__(self, function: Function, width: int, prefix: str = "t"):
        self.function = function
        self.width = width
        self.lane_loops = 0
        """How many values had to be put together lane by lane, which is slow."""
        self.loaded: dict[tuple[Tensor, Index], None] = {}
        self._prefix = prefix
        self._lines: list[str] = []
        self._stores: list[str] = []
        self._names: dict[str, str] = {}
        self._indices: dict[Index, str] = {}

    def __str__(self) -> str:
        # Stores come last, since an output may overwrite an input.
        return "\n".join(self._lines + self._stores)

    def _declare(self, c_type: str, text: str) -> str:
        if (key := f"{c_type} {text}") not in self._names:
            self._names[key] = f"{self._prefix}{len(self._names)}"
            self._lines.append(f"const {c_type} {self._names[key]} = {text};")
        return self._names[key]

    def let(self, text: str, dtype: DType, width: int) -> Value:
        return Value(self._declare(register_type(dtype, width), text), dtype, width)

    def index(self, index: Index) -> str:
        """C for an index. One that differs by lane may be used only where `lane` is declared."""
        if index not in self._indices:
            self._indices[index] = self._sum_of_atoms(index.unguarded())
        return self._indices[index]

    def _sum_of_atoms(self, index: Index) -> str:
        parts = [self._atom(a) + (f" * {c}" if c != 1 else "") for a, c in index.terms.items()]
        if index.constant or not parts:
            parts.append(str(index.constant))
        return " + ".join(parts).replace("+ -", "- ")

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "variable":
            return atom.operand
        if atom.kind == "within":
            return f"({self.index(atom.operand)})"
        operand = f"(uint)({self.index(atom.operand)})"
        if atom.kind == "lookup":  # Clamped, since a masked-off item may hold any position.
            text = f"{self.function.table(atom.parameter)}[min({operand}, {len(atom.parameter) - 1}u)]"
        elif atom.kind == "capped":
            text = f"min({operand}, {atom.parameter}u)"
        else:
            text = f"{operand} {'/' if atom.kind == 'quotient' else '%'} {atom.parameter}"
        return f"(int)({text})" if atom.per_lane else self._declare("int", text)

    def condition(self, mask: Mask) -> str:
        tests = [f"((uint)({self.index(bound.value)}) < {bound.length}u)" for bound in dict.fromkeys(mask)]
        return " & ".join(tests) or "1"

    def by_lane(self, c_type: str, text: str) -> str:
        """A vector of `text` for each value of `lane`."""
        self.lane_loops += 1
        if (key := f"lanes {c_type} {text}") not in self._names:
            name = self._names[key] = f"{self._prefix}{len(self._names)}"
            self._lines.append(f"{c_type} {name}[{self.width}];")
            self._lines.append(
                f"UNROLL for (int {LANE} = 0; {LANE} < {self.width}; {LANE}++) {name}[{LANE}] = {text};"
            )
        return f"vload{self.width}(0, {self._names[key]})"

    def mask(self, mask: Mask) -> Value:
        if any(bound.value.per_lane for bound in mask):
            return self.let(self.by_lane("int", f"-({self.condition(mask)})"), "bool", self.width)
        return self.let(self.condition(mask), "bool", 1)

    def pointer_to(self, node: Tensor, index: Index) -> str:
        parts = self.function.parts(node)
        if len(parts) == 1:
            return f"{self.function.pointer(node)} + ({self.index(index)})"
        row, column = index // node.shape[-1], index % node.shape[-1]
        widths = [part.size * node.shape[-1] // node.size for part in parts]
        ends = list(itertools.accumulate(widths))

        def chosen(options: Sequence[object]) -> str:
            if len(set(options)) == 1:
                return str(options[0])
            tests = (
                f"{self.index(column)} < {end} ? {x} : " for end, x in zip(ends[:-1], options, strict=False)
            )
            return f"({''.join(tests)}{options[-1]})"

        starts = [
            f"{self.function.pointer(x)} - {end - n}" for x, end, n in zip(parts, ends, widths, strict=True)
        ]
        return f"{chosen(starts)} + (({self.index(row)}) * {chosen(widths)} + {self.index(column)})"

    def load(self, node: Tensor, index: Index, mask: Mask) -> Value:
        """Where the mask fails, nothing is read and the value is 0."""
        raw, width = self.load_raw(node, index, mask)
        if node.dtype in HALVES:
            unpacked = self.let(
                f"unpack_{self.function.half_helpers(node.dtype, width)}({raw})", node.dtype, width
            )
            return unpacked._replace(bits=raw)
        if MEMORY_TYPES[node.dtype] == "uchar":
            number = f"convert_int{suffix(width)}({raw})"
            return self.let(f"{number} != 0" if node.dtype == "bool" else number, node.dtype, width)
        return Value(raw, node.dtype, width)

    def load_raw(self, node: Tensor, index: Index, mask: Mask) -> tuple[str, int]:
        """The variable that holds the elements as they lie in memory, and how many there are."""
        element = MEMORY_TYPES[node.dtype]
        self.loaded[node, index] = None
        mask_by_lane = any(bound.value.per_lane for bound in mask)
        width = self.width if index.per_lane or mask_by_lane else 1
        packed = self.function.stored_type(node.dtype, width)
        start = index.first_lane()
        may_cross_parts = start is not None and not start.is_multiple_of(width) and node.op == "joined"
        if width > 1 and (start is None or mask_by_lane or may_cross_parts):
            one = f"*({self.pointer_to(node, index)})"
            text = self.by_lane(element, f"{self.condition(mask)} ? {one} : 0" if mask else one)
            return self._declare(packed, f"as_{packed}({text})"), width
        if start is None:
            text = f"*({self.pointer_to(node, index)})"
        elif start.is_multiple_of(width):
            address = self.pointer_to(node, start)
            text = self.function.aligned_load(node, packed, width, address, masked=bool(mask))
        elif self.function.target.kind == "cpu":
            text = f"*(global const {self.function.unaligned(packed)} *)({self.pointer_to(node, start)})"
        else:
            text = f"as_{packed}(vload{width}(0, {self.pointer_to(node, start)}))"
        return self._declare(
            packed, f"{self.mask(mask).text} ? {text} : ({packed})(0)" if mask else text
        ), width

    def address(self, node: Tensor, start: Index, mask: Mask) -> None:
        """Declares `inside` and `source`, for a copy that bypasses the registers."""
        source = self.pointer_to(node, start)
        self.append(f"const bool inside = {self.condition(mask)};")
        self.append(f"global const void *source = {source};")

    def round(self, value: Value, dtype: DType) -> Value:
        """To the nearest 16-bit float."""
        name = self.function.half_helpers(dtype, value.width)
        bits = self._declare(name, f"pack_{name}({value.text})")
        return self.let(f"unpack_{name}({bits})", dtype, value.width)._replace(bits=bits)

    def store(self, node: Tensor, index: Index, value: Value) -> None:
        """The index is that of a whole vector, which on a GPU is aligned."""
        value = syntax.widen(value, self.width)
        c_type, text = self.function.stored_type(node.dtype, self.width), value.text
        if node.dtype in HALVES:
            text = value.bits or f"pack_{c_type}({text})"
        elif MEMORY_TYPES[node.dtype] == "uchar":
            text = f"convert_{c_type}({text}{' & 1' if node.dtype == 'bool' else ''})"
        start = index.first_lane() or index
        if self.function.target.kind == "cpu" and not start.is_multiple_of(self.width):
            c_type = self.function.unaligned(c_type)
        address = f"{self.function.pointer(node)} + ({self.index(start)})"
        self._stores.append(f"*(global {c_type} *)({address}) = {text};")

    def append(self, statement: str) -> None:
        self._lines.append(statement)
