"""Tests what a chained launch relies on: that a device starts work-groups in order."""

import numpy as np
import pyopencl as cl

from cltrain.engine.kernels.launch_source import ENTRY_POINT
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.failures import driver_errors

# Many times what a compute unit holds at once. While all groups fit the device, any order works.
GROUPS_PER_UNIT = 64
# Each group waits for all before it. It gives up rather than trap, which would cost the process its context.
SOURCE = f"""
kernel void {ENTRY_POINT}(volatile global uint *finished_and_stuck) {{
  if (get_local_id(0) == 0) {{
    for (uint tries = 0; finished_and_stuck[0] < get_group_id(0) && !finished_and_stuck[1]; tries++) {{
      if (tries == 1u << 20) finished_and_stuck[1] = 1;
    }}
  }}
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) == 0) atomic_inc(finished_and_stuck);
}}
"""


def starts_in_order(device: DeviceContext) -> bool:
    groups, size = GROUPS_PER_UNIT * device.target.compute_units, device.target.group_size
    words = np.zeros(2, np.uint32)
    with driver_errors(device.name):
        kernel, buffer = cl.Kernel(*device.builder.build([SOURCE])[SOURCE]), device.allocate(words.nbytes)
        kernel.set_args(buffer)
        cl.enqueue_nd_range_kernel(device.queue, kernel, (groups * size,), (size,))
        cl.enqueue_copy(device.queue, words, buffer)
    return words.tolist() == [groups, 0]
