"""What the generators need to know of a device."""

from dataclasses import dataclass
from typing import Literal

from cltrain.engine.kernels.matrix_unit import MatrixUnit


@dataclass(frozen=True)
class Target:
    """Tests impose other devices' limits by replacing fields."""

    kind: Literal["cpu", "gpu"]
    """Which schedules run. A CPU driver can run the GPU ones too."""
    compute_units: int = 1
    vector_width: int = 4
    """Floats in a CPU's vector register."""
    max_group_size: int = 256
    local_bytes: int = 32 * 1024
    private_bytes: int = 2**20
    """Scratch that one item of a CPU driver may keep on its thread's stack."""
    max_arguments: int = 85
    """Tensors that one launch can take."""
    max_buffer_bytes: int = 128 * 2**20
    alignment: int = 256
    """Of temporaries in an arena; a multiple of 128."""
    registers: int = 256
    """Of 32 bits, that a GPU's item may use before its values spill to memory."""
    held_share: float = 5 / 8
    """Of those, how many a kernel may fill with what it keeps throughout. Its loops need the rest."""
    matrix_unit: MatrixUnit | None = None
    """What multiplies 16-bit matrices, once it has passed the self-check."""
    nvidia_arch: int = 0
    """NVIDIA's compute capability, as 80 for 8.0, where inline PTX may be used; else 0."""
    warpgroups: bool = False
    """Whether sm_90's warpgroup matrix instructions may be used."""
    patches: bool = False
    """Whether those instructions may start reading at any line of a swizzled tile."""
    bulk_copies: bool = False
    """Whether sm_90's copy engine may be used."""
    fused_attention: bool = False
    """Whether attention may use its kernels for tensor cores."""
    chains: bool = False
    """Whether a launch's later groups may wait for its earlier ones, which OpenCL does not promise."""
    relays: bool = False
    """Whether a CPU runs a small program's launches as one, since its driver is slow to wake its threads."""
    cuts_loops: bool = False
    """Whether the driver silently ends long loops, so that launches must report it."""
    barriers_in_branches: bool = True
    """Whether the driver compiles those rightly, so that kernels with barriers can share a launch."""

    @property
    def group_size(self) -> int:
        """Items in a work-group. All portable kernels use one size, so that any can share a launch."""
        return 1 if self.kind == "cpu" else floor_power_of_two(min(256, self.max_group_size))

    @property
    def busy_items(self) -> int:
        """About how many work-items keep the whole device busy."""
        return self.compute_units * (4 if self.kind == "cpu" else 4 * self.group_size)


def floor_power_of_two(n: float) -> int:
    return 1 << max(int(n).bit_length() - 1, 0)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def halvings(n: int) -> list[int]:
    """n, n/2, ... 1"""
    return [n >> shift for shift in range(n.bit_length())]
