"""What the pretended device remembers, and what tests read and set."""

import threading

import numpy as np


class CUDARuntimeError(RuntimeError):
    pass


class _Thread(threading.local):
    device = 0
    stream = None  # None is the default stream
    allocator = None
    capturing = None  # the stream whose capture this thread began

    def __init__(self):
        self.transfers = []  # what completes each copy to or from pinned memory; None once it has


class State:
    def reset(self, pool):
        self.pool, self.thread = pool, _Thread()
        self.devices = 1
        self.memory_limit = 1 << 32  # bytes that all pools together may hold
        self.held = 0
        self.pinned, self.idle_pinned = [], []
        self.clear()

    def clear(self):
        """Start counting anew."""
        self.synchronizations = []  # the cause of each; a download is one too
        self.downloads, self.uploads = [], []  # the shape of each
        self.launches = self.graph_launches = self.captures = 0

    @property
    def recording(self):
        """The graph that the current stream is capturing."""
        return getattr(self.thread.stream, "_graph", None)

    def submit(self, work):
        """Run `work` as a kernel: now, or at each launch of the graph that is being captured."""
        self.launches += 1
        if self.recording is not None:
            self.recording._work.append(work)
        else:
            self.refuse_in_capture("work on the default stream", self.thread.stream is None and self._blocking())
            with np.errstate(all="ignore"):
                work()

    def _blocking(self):
        return self.thread.capturing is not None and not self.thread.capturing.is_non_blocking

    def refuse_in_capture(self, what, applies=True):
        if applies and self.thread.capturing is not None:
            self.thread.capturing._graph._broken = True
            raise CUDARuntimeError(f"cudaErrorStreamCaptureUnsupported: {what} while a stream is capturing")

    def synchronize(self, cause, transfers=None):
        """Complete this thread's first so many transfers, or all."""
        self.refuse_in_capture(cause)
        self.synchronizations.append(cause)
        for index, complete in enumerate(self.thread.transfers[:transfers]):
            self.thread.transfers[index] = None
            if complete:
                complete()

    def download(self, cause, shape, blocking=True):
        self.synchronize(cause, None if blocking else 0)
        self.downloads.append(shape)

    def upload(self, shape):
        self.refuse_in_capture("an upload", self.recording is not None)
        self.uploads.append(shape)


state = State()
