"""Compiles a launch for an NVIDIA GPU that is not here. Clang stands in for the driver's front end."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from cltrain.engine.opencl.builder import for_sm_90a

BUILT_INS = Path("/usr/lib/clc")
_TRIPLE = "nvptx64--nvidiacl"
_CLANG_OPTIONS = ("-x", "cl", "-cl-std=CL1.2", "-O2", "-w", "-Dasm=__asm__", "-nogpulib", "-o", "-", "-")


class CompilerError(Exception):
    pass


def _run(command, text):
    done = subprocess.run(command, input=text, capture_output=True)
    if done.returncode:
        raise CompilerError(done.stderr.decode())
    return done


def _find_ptxas():
    try:
        return metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    except metadata.PackageNotFoundError:
        return shutil.which("ptxas")


@dataclass(frozen=True)
class CrossCompilers:
    clang: Path
    ptxas: Path

    @classmethod
    def find(cls):
        """None if a part is missing. The newest clang reads any older libclc."""
        clang = next(filter(None, (shutil.which(f"clang-{n}") for n in range(30, 14, -1))), None)
        ptxas = _find_ptxas()
        return cls(clang, ptxas) if clang and ptxas and BUILT_INS.is_dir() else None

    def compile(self, source, target):
        """Returns text that gives the launch's registers and spills."""
        linked = ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", BUILT_INS / f"{_TRIPLE}.bc")
        command = [self.clang, "-target", _TRIPLE, "-march=sm_80", *linked, "-S", *_CLANG_OPTIONS]
        ptx, arch = _run(command, source.text.encode()).stdout, target.nvidia_arch
        # What NVIDIA's front end would write, and Debian's clang cannot.
        ptx = re.sub(rb"\.version .*\n\.target \w+", b".version 8.6\n.target sm_%d" % arch, ptx)
        ptx = re.sub(rb"\.entry [^)]*\)", rb"\g<0>\n.reqntid %d, 1, 1" % source.group_size, ptx)
        # Unlike the driver, ptxas refuses a static array of more than 48 KB.
        if array := re.search(rb"\t(\.shared .*scratch)\[\d+\];", ptx):
            ptx = ptx.replace(array[0], b"")
            ptx = re.sub(rb"\.address_size 64", rb"\g<0>\n.extern %s[];" % array[1], ptx)
        warpgroups = b"/*sm_90a" in ptx
        command = [self.ptxas, "-v", "-arch", f"sm_{arch}{'a' * warpgroups}", "-o", "/dev/null", "-"]
        return _run(command, for_sm_90a(ptx) if warpgroups else ptx).stderr.decode()
