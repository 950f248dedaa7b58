"""The instructions with which a CPU multiplies bfloat16. Each has a schedule of its own."""

from cltrain.engine.kernels.matrix_unit import MatrixUnit

AMX = MatrixUnit("AMX", 1, 16, 16, 32, types=("bfloat16",))
PAIRS = MatrixUnit("AVX-512 BF16", 1, 1, 16, 2, types=("bfloat16",))
CPU_UNITS = (AMX, PAIRS)
