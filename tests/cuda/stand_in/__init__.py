"""A stand-in for the `cupy` module that computes with NumPy, and refuses what CuPy or CUDA would refuse.

Work runs at once, in the order of the calls, so this shows nothing of speed or of races between streams.
Only copies to and from pinned memory last until something waits for them.
`module()` makes it. Its `stand_in` attribute, which CuPy lacks, is the `state` of the pretended device.
"""

from types import ModuleType, SimpleNamespace

import numpy as np
from cuda import emulator

from . import arrays, functions, memory, streams
from .state import state


class RawKernel:
    def __init__(self, code, name, options=(), backend="nvrtc"):
        assert isinstance(options, tuple)
        self.code, self.name = code, name

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert all(isinstance(x, tuple) for x in (grid, block, args))
        for x in args:
            if not (x is None or isinstance(x, (arrays.ndarray, np.generic))):
                raise TypeError(f"{self.name} takes device arrays and NumPy scalars, and got {type(x)}")
        values = arrays.unwrap(args)
        state.submit(lambda: emulator.launch(self.code, self.name, grid, block, values, shared_mem))


def _module(name, **members):
    made = ModuleType(name)
    vars(made).update(members)
    return made


def module():
    """A fresh `cupy`, on a fresh device."""
    state.reset(memory.MemoryPool())
    runtime = _module(
        "cupy.cuda.runtime",
        CUDARuntimeError=streams.CUDARuntimeError,
        getDeviceCount=lambda: state.devices,
        getDevice=lambda: state.thread.device,
        getDeviceProperties=lambda device: {"name": b"stand-in", "major": 8, "multiProcessorCount": 132},
        deviceSynchronize=lambda: state.synchronize("deviceSynchronize"),
        runtimeGetVersion=lambda: 12000,
        driverGetVersion=lambda: 12000,
        streamCaptureModeGlobal=0,
        streamCaptureModeThreadLocal=1,
        streamCaptureModeRelaxed=2,
    )
    pools = {name: getattr(memory, name) for name in ("Memory", "MemoryPool", "MemoryPointer", "alloc")}
    cuda = _module(
        "cupy.cuda",
        runtime=runtime,
        memory=_module("cupy.cuda.memory", OutOfMemoryError=memory.OutOfMemoryError, **pools),
        using_allocator=memory.using_allocator,
        alloc_pinned_memory=memory.alloc_pinned_memory,
        is_available=lambda: state.devices > 0,
        **pools,
        **{
            name: getattr(streams, name)
            for name in ("Device", "Stream", "ExternalStream", "Event", "Graph", "get_current_stream")
        },
    )
    return _module(
        "cupy",
        __version__="0+stand.in",
        stand_in=state,
        cuda=cuda,
        ndarray=arrays.ndarray,
        RawKernel=RawKernel,
        get_default_memory_pool=lambda: state.pool,
        lib=SimpleNamespace(stride_tricks=SimpleNamespace(**functions.STRIDE_TRICKS)),
        linalg=SimpleNamespace(**functions.LINALG),
        fft=SimpleNamespace(**functions.FFT),
        **arrays.FUNCTIONS,
    )
