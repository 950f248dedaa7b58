"""Times the portable float32 matmul beside CLBlast's SGEMM: python -m tests.benchmarks.clblast"""

import argparse
import ctypes
import ctypes.util
import statistics
import sys
import time

import numpy as np

from cltrain.engine import jit, open_device

# (rows, columns, depth): squares, a dense layer and its weight gradient, and two convolutions as matrices.
SHAPES = [
    *((n, n, n) for n in (512, 1024, 2048)),
    *((128, 1024, 784), (784, 1024, 128), (32768, 64, 576), (2048, 256, 2304)),
]
ROW_MAJOR, AS_IT_IS = 101, 111
ROUND_SECONDS = 0.05


def sgemm_call(library, state, rows, columns, depth):
    size, number, pointer = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
    a, b, c = (pointer(state.buffers[name].int_ptr) for name in ("a", "b", "theirs"))
    queue = pointer(state.device.queue.int_ptr)
    arguments = (
        *(ROW_MAJOR, AS_IT_IS, AS_IT_IS, size(rows), size(columns), size(depth)),
        *(number(1), a, size(0), size(depth), b, size(0), size(columns)),
        *(number(0), c, size(0), size(columns), ctypes.byref(queue)),
    )
    # Given its scratch memory once, as ours is, or it would allocate some at every call.
    needed, lines = size(), (size(0), size(depth), size(0), size(columns), size(0), size(columns))
    succeed(library.CLBlastSGemmTempBufferSize(*arguments[:6], *lines, arguments[-1], ctypes.byref(needed)))
    state.declare("scratch", (needed.value // 4 + 1,))
    scratch = pointer(state.buffers["scratch"].int_ptr if needed.value else None)
    return lambda: succeed(library.CLBlastSgemmWithTempBuffer(*arguments, None, scratch))


def succeed(status):
    if status:
        sys.exit(f"CLBlast failed with status {status}")


def seconds_per_call(call, state):
    def timed(calls):
        started = time.perf_counter()
        for _ in range(calls):
            call()
        state.wait()
        return (time.perf_counter() - started) / calls

    timed(1)
    calls = max(int(ROUND_SECONDS / timed(2)), 1)
    return statistics.median(timed(calls) for _ in range(5))


def compare(library, device, rows, columns, depth):
    """Our seconds and theirs. Small integers have exact sums, so both results must equal NumPy's."""
    random, state = np.random.default_rng(0), device.state()
    a, b = (random.integers(-3, 4, s, np.int8).astype(np.float32) for s in ((rows, depth), (depth, columns)))
    state.update({"a": a, "b": b})
    state.declare("theirs", (rows, columns))
    calls = {
        "ours": jit(lambda tensors: {"ours": tensors["a"] @ tensors["b"]}, state),
        "theirs": sgemm_call(library, state, rows, columns, depth),
    }
    seconds = [seconds_per_call(call, state) for call in calls.values()]
    wanted = a @ b
    for name in calls:
        if not np.array_equal(state[name], wanted):
            sys.exit(f"the result is wrong: {name}, at {rows}x{columns}x{depth}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="ROWSxCOLUMNSxDEPTH")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--library", help="the path of libclblast.so.1")
    options = parser.parse_args()
    device = open_device(options.device)
    if device.kind == "numpy":
        parser.error("CLBlast needs an OpenCL device")
    try:
        library = ctypes.CDLL(options.library or ctypes.util.find_library("clblast") or "libclblast.so.1")
    except OSError as error:
        parser.error(f"{error}. Install Debian's libclblast1, or give --library.")
    if device.kind == "gpu":
        device = device.limited(max_group_size=min(device.target.max_group_size, 256), local_bytes=32768)
    print(f"{device.name}; GFLOP/s, neither library tuned here")
    print(f"{'rows x columns x depth':24}{'cltrain':>10}{'CLBlast':>10}{'ratio':>8}")
    for shape in [tuple(map(int, text.split("x"))) for text in options.shapes] or SHAPES:
        ours, theirs = (2e-9 * np.prod(shape, dtype=float) / s for s in compare(library, device, *shape))
        print(f"{' x '.join(map(str, shape)):24}{ours:10.1f}{theirs:10.1f}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
