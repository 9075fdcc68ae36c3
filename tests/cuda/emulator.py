"""CUDA kernels on the CPU, for their logic alone: this shows nothing of a GPU's speed, limits or memory model."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

_HEADER = Path(__file__).with_suffix(".hpp")
_FAULTS = {
    1: "its arguments differ from its parameters in number or type",
    2: "its threads wait at different barriers",
}
_FOLDER = tempfile.TemporaryDirectory()
_TURN = threading.Lock()


@cache
def _library(source):
    names = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)", source)
    code = re.sub(
        r"extern\s+__shared__\s+(?:__align__\(\d+\)\s+)?([\w ]+?)\s+(\w+)\[\];",
        r"\1 *\2 = (\1 *)emulator::dynamic_shared;",
        source,
    )
    for name in names:
        code += f"""
        extern "C" int launch_{name}(const dim3 *sizes, size_t shared, void **values,
                                     const int *kinds, int count) {{
            auto run = [](void **values) {{ emulator::call({name}, values); }};
            return emulator::launch({name}, run, sizes, shared, values, kinds, count);
        }}"""
    path = Path(_FOLDER.name, hashlib.sha256(source.encode()).hexdigest() + ".so")
    command = [
        "c++",
        "-std=c++17",
        "-O1",
        "-shared",
        "-fPIC",
        "-w",
        "-fsanitize=alignment",  # a GPU faults on a misaligned float4, which a CPU may read
        "-fsanitize-undefined-trap-on-error",
        "-include",
        _HEADER,
        "-x",
        "c++",
        "-",
        "-o",
        path,
    ]
    built = subprocess.run(command, input=code, text=True, capture_output=True)
    assert not built.returncode, built.stderr
    return ctypes.CDLL(str(path))


def launch(source, name, grid, block, arguments, shared_bytes=0):
    """Arguments are NumPy arrays, which stand for device memory, NumPy scalars, and None for a null pointer."""
    grid, block = ((*sizes, 1, 1)[:3] for sizes in (grid, block))
    assert min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16, f"{name} has the grid {grid}"
    assert min(block) > 0 and np.prod(block) <= 1024, f"{name} has the block {block}"
    assert shared_bytes <= 48 << 10, f"{name} takes {shared_bytes} bytes of shared memory"
    values = [
        np.array(x if isinstance(x, np.generic) else np.uintp(0 if x is None else x.ctypes.data))
        for x in arguments
    ]
    kinds = np.int32([-x.itemsize if x.dtype.kind == "f" else x.itemsize for x in values])
    places = np.uintp([x.ctypes.data for x in values])
    sizes = np.uint32([grid, block])
    with _TURN:
        fault = getattr(_library(source), f"launch_{name}")(
            sizes.ctypes, ctypes.c_size_t(shared_bytes), places.ctypes, kinds.ctypes, len(values)
        )
    assert not fault, f"{name}: {_FAULTS[fault]}"
