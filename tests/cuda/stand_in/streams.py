"""Devices, streams, events and graphs."""

import itertools

import numpy as np

from .state import CUDARuntimeError, state

_POINTERS = itertools.count(0x1000, 0x10)


class Device:
    compute_capability = "80"

    def __init__(self, device=None):
        self.id = state.thread.device if device is None else int(device)

    def __enter__(self):
        vars(state.thread).setdefault("devices", []).append(state.thread.device)
        return self.use()

    def __exit__(self, *error):
        state.thread.device = state.thread.devices.pop()

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def use(self):
        if not 0 <= self.id < state.devices:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        state.thread.device = self.id
        return self

    def synchronize(self):
        state.synchronize("Device.synchronize")

    @property
    def mem_info(self):
        return state.memory_limit - state.held, state.memory_limit


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._stream, self._transfers = None, 0

    def record(self, stream=None):
        self._stream, self._transfers = stream or get_current_stream(), len(state.thread.transfers)

    def synchronize(self):
        state.synchronize("Event.synchronize", self._transfers)


class Graph:
    def __init__(self):
        self._work, self._blocks, self._broken = [], [], False

    def launch(self, stream=None):
        assert all(block() for block in self._blocks), "the graph uses memory that was freed"
        state.refuse_in_capture("Graph.launch")
        state.graph_launches += 1
        with np.errstate(all="ignore"):
            for work in self._work:
                work()

    def upload(self, stream=None):
        state.refuse_in_capture("Graph.upload")


class Stream:
    done = True

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else 2 if ptds else next(_POINTERS)
        self.is_non_blocking, self.device_id = non_blocking, -1 if null else state.thread.device
        self._graph = None
        self.awaited = []  # for tests: the streams whose events this one waited for

    def __enter__(self):
        vars(state.thread).setdefault("streams", [Stream.null]).append(self)
        return self.use()

    def __exit__(self, *error):
        """As in CuPy, this goes back to the enclosing `with`, and forgets a stream chosen by `use`."""
        state.thread.streams.pop()
        state.thread.streams[-1].use()

    def __eq__(self, other):
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self):
        return self.ptr

    def use(self):
        state.thread.stream = self if self.ptr else None
        return self

    def synchronize(self):
        state.synchronize("Stream.synchronize")

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        state.refuse_in_capture("waiting for an event from outside", self._graph is not None)
        self.awaited.append(event._stream)

    def is_capturing(self):
        return self._graph is not None

    def begin_capture(self, mode=None):
        if not self.ptr or self._graph is not None:
            raise CUDARuntimeError("cudaErrorStreamCaptureUnsupported: this stream cannot begin a capture")
        self._graph, state.thread.capturing = Graph(), self

    def end_capture(self):
        graph, self._graph, state.thread.capturing = self._graph, None, None
        if graph is None or graph._broken:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated: the capture failed, or never began")
        state.captures += 1
        return graph


class ExternalStream(Stream):
    def __init__(self, ptr, device_id=-1):
        super().__init__()
        self.ptr, self.device_id = ptr, device_id


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return state.thread.stream or Stream.null
