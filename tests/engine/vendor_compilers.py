"""Compiles a launch with AMD's or Intel's offline compiler, and reads its use of the GPU from the assembly.

Debian has both; `.ci/run` shows the packages. A chip is one of `bench_plans.CHIPS`.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from cltrain.engine.opencl.limits import LARGE_REGISTER_FILE
from tests.engine.cross_compilers import CompilerError

CLANG = "clang-22"
DEVICE_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")
# The ISA's version only chooses between variants of some functions, and Debian's libraries know no later one.
_LINKED = (
    *("opencl", "ocml", "ockl", "oclc_isa_version_1030", "oclc_abi_version_500", "oclc_wavefrontsize64_off"),
    *("oclc_daz_opt_off", "oclc_unsafe_math_off", "oclc_finite_only_off", "oclc_correctly_rounded_sqrt_off"),
)


class Usage(NamedTuple):
    registers: int
    spilled: int
    """Bytes of memory that an item, or on Intel a thread, needs for spills and private arrays."""
    matrix_instructions: int


def are_installed():
    return bool(shutil.which(CLANG) and shutil.which("ocloc") and DEVICE_LIBRARIES.is_dir())


def _run(command, text=None, **environment):
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise CompilerError(done.stderr + done.stdout)
    return done.stdout


def _most(pattern, text):
    return max(map(int, re.findall(pattern, text)))


def _for_amd(text, chip):
    command = [
        CLANG,
        "-x",
        "cl",
        "-cl-std=CL1.2",
        "-O3",
        "-w",
        "-target",
        "amdgcn-amd-amdhsa",
        f"-mcpu={chip}",
    ]
    # Or else clang compiles the kernel a second time, as a function that other kernels could call.
    command += ["-mllvm", "-amdgpu-internalize-symbols", "-mcode-object-version=5", "-nogpulib"]
    for name in _LINKED:
        command += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", DEVICE_LIBRARIES / f"{name}.bc"]
    assembly = _run([*command, "-S", "-o", "-", "-"], text)
    # With many arguments, Clang may reserve private memory that no instruction touches.
    is_touched = re.search(r"^\s+(?:scratch|buffer|flat)_(?:load|store)", assembly, re.MULTILINE)
    return Usage(
        _most(r"\.vgpr_count: +(\d+)", assembly),
        _most(r"\.private_segment_fixed_size: +(\d+)", assembly) if is_touched else 0,
        assembly.count("v_wmma_"),
    )


def _for_intel(text, chip):
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "launch.cl")).write_text(text)
        options = ["-device", chip, "-options", f"-w {LARGE_REGISTER_FILE}", "-out_dir", name]
        _run(
            ["ocloc", "compile", "-q", "-file", source, *options],
            IGC_ShaderDumpEnable="1",
            IGC_DumpToCustomDir=name,
        )
        # After a spill it tries again without unrolling, which is no better. So every attempt counts.
        attempts = [path.read_text() for path in Path(name).glob("*.asm")]
        notes = "".join(path.read_text() for path in Path(name).glob("*.cos"))
    everything = "".join(attempts) + notes
    return Usage(
        _most(r"numGRF=(\d+)", everything),
        _most(r"(?://\.spill size |PerThreadPrivateMemorySize= |PerThreadScratchSpace ?= )(\d+)", everything),
        min(len(re.findall(r"^\s+dpas", assembly, re.MULTILINE)) for assembly in attempts),
    )


def usage(text, chip):
    return (_for_amd if chip.startswith("gfx") else _for_intel)(text, chip)
