"""A model that is loaded on a GPU."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from kinference.cuda import feeds
from kinference.cuda.capturable import is_capturable
from kinference.cuda.index_checks import FeedChecks
from kinference.cuda.placement import host_operands, settings
from kinference.cuda.replay import ReplayCache, ran_out_of_memory
from kinference.cuda.runtime import check_process, on_gpu, synchronize
from kinference.cuda.transfers import fits_gpu, is_on_device, to_device, to_host
from kinference.errors import ExecutionError
from kinference.execution import Program
from kinference.execution.executor import OBSERVER
from kinference.model import Model
from kinference.plan import Plan

if TYPE_CHECKING:
    from kinference.engine import CUDAEngine
    from kinference.loading import ModelFile


class _Route:
    """How one program is run. It also stands for that program in the cache of graphs."""

    def __init__(self, program: Program) -> None:
        on_host, steering = host_operands(program.graph), settings(program.graph)
        self.capturable = is_capturable(program)
        self.uploads = [value not in on_host and value not in steering for value in program.graph.inputs]
        self.settings = [position for position, value in enumerate(program.graph.inputs) if value in steering]


class CUDAModel(Model):
    """Runs on CuPy's current stream, and returns when the results are ready. A forked child cannot use it.

    If any input is on the GPU, so are the results.
    """

    _convert = staticmethod(feeds.convert)
    _disagreements = staticmethod(feeds.disagreements)

    def __init__(self, engine: CUDAEngine, file: ModelFile) -> None:
        self._device_number = engine.device_number
        self._process = os.getpid()
        self._copiers = engine.thread_count()
        self._replays = ReplayCache(threads=self._copiers)
        self._routes: WeakKeyDictionary[Program, _Route] = WeakKeyDictionary()
        super().__init__(engine, file)

    def predict(self, feed: Mapping[str, Any], outputs: Iterable[str] | None = None) -> dict[str, Any]:
        check_process(self._process)
        with on_gpu(self._device_number):
            wanted = list(outputs) if isinstance(outputs, Iterator) else outputs
            for _ in range(2):  # the second time without the memory that graphs have held
                try:
                    return super().predict(feed, wanted)
                except Exception as error:
                    if not ran_out_of_memory(error):
                        raise
                    cause = str(error)
                if not self._replays.clear():
                    break
        # Raised out here, the error has no traceback that holds the call's arrays.
        raise ExecutionError(f"cuda:{self._device_number} is out of memory: {cause}")

    @np.errstate(all="ignore")
    def _run(self, plan: Plan, positions: tuple[int, ...] | None, inputs: list[Any], sizes: Any) -> list[Any]:
        program = plan.program(positions)
        route = self._routes.get(program) or self._routes.setdefault(program, _Route(program))
        hand_over = feeds.for_device if is_on_device(inputs) else partial(feeds.for_host, threads=self._copiers)
        settings = {position: to_host(inputs[position]) for position in route.settings}
        results = None
        if route.capturable and all(hasattr(x, "dtype") and fits_gpu(x.dtype) for x in inputs):
            data = [x for position, x in enumerate(inputs) if position not in settings] if settings else inputs
            work = partial(_run_unchecked, program, sizes, settings)
            take = partial(_take_if_sound, hand_over, data)
            if OBSERVER.get() is None:
                variant = tuple([x.tobytes() for x in settings.values()])
                results = self._replays.run(route, work, data, take, variant)
            else:
                results = take(work(*to_device(data, self._copiers)))
        if results is None:  # after an index out of range, this run names it
            moved = [
                to_device(x, self._copiers) if uploads else settings.get(position, x)
                for position, (x, uploads) in enumerate(zip(inputs, route.uploads))
            ]
            results = hand_over(program.run([*moved, sizes]))
        synchronize()
        return results


def _run_unchecked(
    program: Program, sizes: Any, settings: dict[int, np.ndarray], *data: Any
) -> tuple[list[Any], FeedChecks]:
    checks, inputs = FeedChecks(data), list(data)
    for position, setting in settings.items():
        inputs.insert(position, setting.copy())  # it may be a result, which a graph keeps
    with checks.collecting():
        return program.run([*inputs, sizes]), checks


def _take_if_sound(hand_over: Any, data: list[Any], outcome: tuple[list[Any], FeedChecks]) -> list[Any] | None:
    results, checks = outcome
    try:
        checks.verify_for(data)
    except IndexError:
        return None
    return hand_over(results)
