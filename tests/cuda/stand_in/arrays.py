"""The array type, and how a NumPy function becomes work on the device."""

import math
import operator
import weakref
from types import SimpleNamespace

import numpy as np

from . import memory
from .state import state
from .streams import Device, get_current_stream

FUNCTIONS = {}  # the module's members, by name
CUDA = 2  # in DLPack


def checked(dtype):
    dtype = np.dtype(dtype)
    if dtype.char not in "?bhilqBHILQefdFD" or dtype.type.__module__ != "numpy":
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def leaves(x):
    if isinstance(x, (list, tuple)):
        for item in x:
            yield from leaves(item)
    else:
        yield x


def unwrap(x):
    """The NumPy arrays behind device arrays. They keep no device memory on loan."""
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(map(unwrap, x))
    if isinstance(x, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(x, np.generic):
        checked(x.dtype)
    if not isinstance(x, ndarray):
        return x
    if x._memory.device_id != state.thread.device:
        raise ValueError("The device where the array resides is different from the current device")
    if state.recording is not None:
        state.recording._blocks.append(weakref.ref(x._memory._chunk))
    return x._values


def _view(values, loan):
    made = object.__new__(ndarray)
    made._values, made._memory = values, loan
    return made


def _allocated_like(values):
    """Uninitialized, in the same order of axes: what CuPy computes is not always C-contiguous either."""
    order = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
    if values.flags.c_contiguous:
        return ndarray(values.shape, values.dtype)
    made = ndarray([values.shape[axis] for axis in order], values.dtype)
    return _view(made._values.transpose(np.argsort(order)), made._memory)


def compute(function, *args, **keywords):
    """The result of a NumPy function: a view of an argument, or new memory that a kernel fills."""
    out = keywords.pop("out", None)
    owners = [x._memory for x in leaves(args) if isinstance(x, ndarray)]
    values, options = unwrap(args), {name: unwrap(x) for name, x in keywords.items()}
    if out is not None:
        if not isinstance(out, ndarray):
            raise TypeError("Output arguments type must be cupy.ndarray")
        target = unwrap(out)
        state.submit(lambda: function(*values, out=target, **options))
        return out

    def results():
        with np.errstate(all="ignore"):
            return function(*values, **options)

    def place(result, pick):
        result = np.asarray(result)
        for owner in owners:
            if 0 <= result.ctypes.data - owner.ptr < owner.size:
                return _view(result, owner)
        made = _allocated_like(result)
        target = made._values
        if state.recording is None:
            state.submit(lambda: np.copyto(target, result))
        else:
            state.submit(lambda: np.copyto(target, pick(results())))
        return made

    first = results()
    if isinstance(first, (list, tuple)):
        made = [place(result, operator.itemgetter(i)) for i, result in enumerate(first)]
        return made if isinstance(first, list) else tuple(made)
    return place(first, lambda result: result)


def update(function, *args, **keywords):
    """Run a NumPy function that writes to an argument."""
    values, options = unwrap(args), {name: unwrap(x) for name, x in keywords.items()}
    state.submit(lambda: function(*values, **options))


def upload(values, dtype=None):
    values = np.asarray(values, dtype)
    made = ndarray(values.shape, values.dtype)
    made.set(values)
    return made


def as_indices(x):
    """CuPy uploads the lists and NumPy arrays that index."""
    if isinstance(x, (list, np.ndarray)):
        return upload(x, None if len(np.shape(x)) == 0 or np.size(x) else np.int64)
    return x


def wrapped(indices, size):
    """CuPy takes an index that is out of range modulo the size."""
    if np.asarray(indices).dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer or boolean type")
    return np.asarray(indices).astype(np.int64) % size if size else indices


def _subscript(key):
    key = tuple(map(as_indices, key if isinstance(key, tuple) else (key,)))
    if any(isinstance(x, ndarray) and x.dtype == bool for x in key):
        state.synchronize("a boolean mask")
    return key if any(x is ... for x in key) else (*key, ...)


def _wrapped_subscript(key, shape):
    masks = [isinstance(x, np.ndarray) and x.dtype == bool for x in key]
    spans = [x.ndim if mask else int(x is not None and x is not ...) for x, mask in zip(key, masks)]
    axis, result = 0, []
    for x, mask, span in zip(key, masks, spans):
        result.append(wrapped(x, shape[axis]) if isinstance(x, np.ndarray) and not mask else x)
        axis += len(shape) - sum(spans) if x is ... else span
    return tuple(result)


def _get(x, key):
    result = x[_wrapped_subscript(key, x.shape)]
    return result.copy() if any(isinstance(item, np.ndarray) for item in key) else result


def _put(x, key, value):
    x[_wrapped_subscript(key, x.shape)] = value


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    __slots__ = ("__weakref__", "_memory", "_values")

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape, dtype = tuple(map(operator.index, shape if np.iterable(shape) else [shape])), checked(dtype)
        if min(shape, default=0) < 0:
            raise ValueError("Negative dimensions are not allowed")
        memptr = memptr or memory.alloc(math.prod(shape) * dtype.itemsize)
        self._memory = memptr.mem
        self._values = np.ndarray(
            shape, dtype, memptr.mem._chunk.bytes, memptr.ptr - memptr.mem.ptr, strides, order
        )

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    T = property(lambda self: self.transpose())
    real = property(lambda self: compute(np.real, self))
    imag = property(lambda self: compute(np.imag, self))
    device = property(lambda self: Device(self._memory.device_id))
    data = property(lambda self: memory.MemoryPointer(self._memory, self._values.ctypes.data - self._memory.ptr))

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if ufunc.__name__ not in FUNCTIONS:
            return NotImplemented
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return getattr(FUNCTIONS[ufunc.__name__], method)(*inputs, **keywords)

    def __array_function__(self, function, types, args, keywords):
        if function.__name__ not in FUNCTIONS or np.ndarray in types:
            return NotImplemented
        return FUNCTIONS[function.__name__](*args, **keywords)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__ | {"stream": get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return CUDA, self._memory.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream not in (-1, get_current_stream().ptr or 1):
            state.refuse_in_capture("DLPack between streams")
        return SimpleNamespace(array=self)

    def get(self, stream=None, order="C", out=None, blocking=True):
        if not self.flags.c_contiguous:
            with stream or get_current_stream():  # CuPy packs it so, and thereby forgets a stream chosen by `use`
                pass
        state.download("get", self.shape, blocking)
        if out is None:
            return self._values.copy(order)
        if out.shape != self.shape:
            raise ValueError(f"Shape mismatch. Expected shape: {self.shape}, actual shape: {out.shape}")
        values = self._values.copy()
        if blocking or not memory.is_pinned(out):
            np.copyto(out, values, "no")
        else:
            target = memory.unowned(out)
            state.thread.transfers.append(lambda: np.copyto(target, values, "no"))
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError("Only a numpy.ndarray of the same dtype can be set to cupy.ndarray")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        state.upload(self.shape)
        self._values[...] = arr
        if memory.is_pinned(arr):
            source, sent = memory.unowned(arr), arr.copy()
            state.thread.transfers.append(lambda: np.testing.assert_array_equal(source, sent, "changed in flight"))

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return f"device {self._values!r}"

    def __reduce__(self):
        return upload, (self.get(),)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        return compute(_get, self, _subscript(key))

    def __setitem__(self, key, value):
        if isinstance(value, (list, tuple)):
            raise ValueError("only a scalar or a device array can be assigned")
        update(_put, self, _subscript(key), value)

    def fill(self, value):
        update(np.ndarray.fill, self, value)

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and self.dtype == dtype and order == "K":
            return self
        return compute(np.ndarray.astype, self, checked(dtype), order, copy=copy)

    def copy(self, order="C"):
        return compute(np.ndarray.copy, self, order)

    def view(self, dtype=None):
        return compute(np.ndarray.view, self, self.dtype if dtype is None else checked(dtype))

    def reshape(self, *shape, order="C"):
        return compute(np.ndarray.reshape, self, *shape, order=order)

    def transpose(self, *axes):
        return compute(np.ndarray.transpose, self, *axes)

    def flatten(self, order="C"):
        return compute(np.ndarray.flatten, self, order)

    def sort(self, axis=-1):
        update(np.ndarray.sort, self, axis)


def _method(name, reflected=False, in_place=False):
    def method(self, *args, **keywords):
        args = (*args, self) if reflected else (self, *args)
        return FUNCTIONS[name](*args, **keywords, **({"out": self} if in_place else {}))

    return method


_METHODS = """all any argmax argmin argpartition argsort clip cumprod cumsum diagonal dot max mean min nonzero prod
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
_ARITHMETIC = """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power
    matmul:matmul and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift rshift:right_shift
    divmod:divmod"""
_OTHERS = """eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal neg:negative pos:positive
    abs:absolute invert:invert"""
for _name in _METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _symbol, _name in (pair.split(":") for pair in f"{_ARITHMETIC} {_OTHERS}".split()):
    setattr(ndarray, f"__{_symbol}__", _method(_name))
for _symbol, _name in (pair.split(":") for pair in _ARITHMETIC.split()):
    setattr(ndarray, f"__r{_symbol}__", _method(_name, reflected=True))
    setattr(ndarray, f"__i{_symbol}__", _method(_name, in_place=True))
