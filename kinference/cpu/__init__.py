"""The CPU device: Python fronts, Cython loops and packed weights."""

from importlib.util import find_spec

from kinference.errors import UnsupportedError

if find_spec("kinference.cpu.runtime") is None:
    raise UnsupportedError(
        f"the native kernels are not built in {__path__[0]}: run `pip install -e .`, or leave the source folder"
    )
