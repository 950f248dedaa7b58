"""AMX's instructions in plain OpenCL C, after Intel's manual, so that any CPU can check the values."""

from cltrain.engine.kernels import contraction_kernel

EMULATION = """
#define TAKE_TILES uint tmm[8][16][16]
#define RELEASE_TILES
#define EACH(i) _Pragma("unroll 1") for (int i = 0; i < 16; i++)
#define EACH_WORD EACH(m_) EACH(n_)
#define ZERO_TILE(tile) EACH_WORD tmm[tile][m_][n_] = 0
#define LOAD_TILE(tile, from, stride) EACH_WORD tmm[tile][m_][n_] = as_uint((from)[m_ * (stride) + n_])
#define STORE_TILE(tile, to, stride) EACH_WORD (to)[m_ * (stride) + n_] = as_float(tmm[tile][m_][n_])
#define MULTIPLY_TILES(sums, a, b) EACH_WORD EACH(k_) \\
  tmm[sums][m_][n_] = as_uint(as_float(tmm[sums][m_][n_]) \\
    + as_float(tmm[a][m_][k_] << 16) * as_float(tmm[b][k_][n_] << 16) \\
    + as_float(tmm[a][m_][k_] & 0xffff0000u) * as_float(tmm[b][k_][n_] & 0xffff0000u))
#define ADD_PAIRS(sums, a, b) sums += as_float16(as_uint16(a) << 16) * as_float16(as_uint16(b) << 16) \\
  + as_float16(as_uint16(a) & 0xffff0000u) * as_float16(as_uint16(b) & 0xffff0000u)
"""


def emulate(monkeypatch):
    """Until the test ends, kernels get this in place of AMX and of AVX-512 BF16."""
    render = contraction_kernel.render

    def emulated(name, **values):
        return EMULATION if name in ("amx", "dot_pairs") else render(name, **values)

    monkeypatch.setattr(contraction_kernel, "render", emulated)
