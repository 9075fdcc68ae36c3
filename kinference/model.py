"""A loaded model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kinference.errors import ExecutionError, InputError
from kinference.execution.profile import Profile
from kinference.feed import convert, convert_all, disagreements, hand_over
from kinference.graph.signature import ValueInfo
from kinference.plan import Plan, PlanStep, Premises

if TYPE_CHECKING:
    from kinference.engine import InferenceEngine
    from kinference.graph import Value
    from kinference.loading import ModelFile
    from kinference.loading.schema import Message

_MOST_OTHER_PLANS = 8


class Model:
    """Made by `load`. Threads may share one, and it can be pickled and used after a fork."""

    _convert = staticmethod(convert)
    _disagreements = staticmethod(disagreements)

    def __init__(self, engine: InferenceEngine, file: ModelFile) -> None:
        self.engine = engine
        self.inputs: list[ValueInfo] = list(file.inputs)
        self.outputs: list[ValueInfo] = list(file.outputs)
        self.overridable: list[ValueInfo] = list(file.overridable)
        self._file = file
        self._input_names = {info.name for info in file.inputs}
        self._output_positions = {info.name: position for position, info in enumerate(file.outputs)}
        self._output_names = [info.name for info in file.outputs]
        self._factory = engine.create_factory()
        with file:
            self._plan = Plan(engine, self._factory, file, Premises())
            file.release_files()
        self._other_plans: dict[Premises, Plan] = {}

    @property
    def threads(self) -> int:
        return self.engine.thread_count()

    @property
    def operator_counts(self) -> dict[str, int]:
        """How often the model's file uses each operator."""
        return dict(self._plan.operator_counts)

    @property
    def inferred_outputs(self) -> list[ValueInfo]:
        """`outputs`, with the types and fixed sizes that follow from the graph."""
        return list(map(_with_inferred, self._file.outputs, self._plan.program(None).graph.outputs))

    @property
    def skeleton(self) -> Message:
        """The file's ModelProto without its large tensors, for its names and metadata. It must not be changed."""
        return self._file.skeleton

    def plan(self) -> list[PlanStep]:
        """What a call runs, in order."""
        return self._plan.steps()

    def predict(self, feed: Mapping[str, Any], outputs: Iterable[str] | None = None) -> dict[str, Any]:
        """Run the model. Returns the named outputs, or all, in the graph's order."""
        fed, inputs = self._arguments(feed)
        positions = None if outputs is None else self._positions(outputs)
        plan = self._other_plan(Premises(fed)) if fed else self._plan
        sizes = plan.sizes(inputs)
        if sizes is None and (apart := plan.axes_apart(inputs)):
            plan = self._other_plan(Premises(fed, apart=apart))
            sizes = plan.sizes(inputs)
        try:
            if sizes is not None:
                results = self._run(plan, positions, inputs, sizes)
            else:
                general = self._other_plan(Premises(fed, assuming=False))
                results = self._run(general, positions, inputs, general.sizes(inputs))
        except ExecutionError as error:
            infos = self._file.inputs + [info for info in self._file.overridable if info.name in fed]
            if causes := self._disagreements(infos, inputs) + plan.failed_guards(inputs):
                raise InputError(f"{'; '.join(causes)}: {error}") from error
            raise
        names = self._output_names if positions is None else map(self._output_names.__getitem__, positions)
        return dict(zip(names, results))

    def profile(self, feed: Mapping[str, Any], runs: int = 10, outputs: Iterable[str] | None = None) -> Profile:
        """Time `predict` by node, operator and stage, over `runs` calls that follow an untimed one."""
        from kinference.execution.recorder import Recorder

        recorder = Recorder(runs)
        wanted = list(outputs) if isinstance(outputs, Iterator) else outputs
        self.predict(feed, wanted)
        return recorder.record(lambda: self.predict(feed, wanted))

    @np.errstate(all="ignore")
    def _run(self, plan: Plan, positions: tuple[int, ...] | None, inputs: list[Any], sizes: Any) -> list[Any]:
        return hand_over(plan.program(positions).run([*inputs, sizes]), self._factory.copy)

    def _arguments(self, feed: Mapping[str, Any]) -> tuple[tuple[str, ...], list[Any]]:
        """The names of the initializers that the feed overrides, and the inputs in the plan's order."""
        if not isinstance(feed, dict) and not isinstance(feed, Mapping):
            raise InputError(f"the feed must be a dict from input names to values, not {type(feed).__name__}")
        infos = self._file.inputs
        if feed.keys() == self._input_names:
            return (), convert_all(self._convert, infos, feed)
        overridden = [info for info in self._file.overridable if info.name in feed]
        names = [info.name for info in infos + overridden]
        if unknown := [name for name in feed if name not in names]:
            raise InputError(f"the model has no input {unknown[0]!r}; its inputs are {_listed(infos)}")
        if missing := [info for info in infos if info.name not in feed and not info.optional]:
            raise InputError(f"the feed lacks {_listed(missing)}")
        return tuple(info.name for info in overridden), convert_all(self._convert, infos + overridden, feed)

    def _positions(self, outputs: Iterable[str]) -> tuple[int, ...]:
        if not isinstance(outputs, Iterable):
            raise InputError(f"outputs must be a list of names, not {type(outputs).__name__}")
        names = [outputs] if isinstance(outputs, str) else list(outputs)
        for name in names:
            if not isinstance(name, str) or name not in self._output_positions:
                raise InputError(
                    f"the model has no output {name!r}; its outputs are {_listed(self._file.outputs)}"
                )
        return tuple(sorted({self._output_positions[name] for name in names}))

    def _other_plan(self, premises: Premises) -> Plan:
        # Threads that race here each build a plan, which is harmless; a lock could be left held by a fork.
        plan = self._other_plans.get(premises)
        if plan is None:
            plan = Plan(self.engine, self._factory, self._file, premises)
            kept = self._other_plans if len(self._other_plans) < _MOST_OTHER_PLANS else {}
            self._other_plans = {**kept, premises: plan}
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        # Existing pickles name these classes and pass these arguments.
        return type(self), (self.engine, self._file)


def _with_inferred(info: ValueInfo, inferred: Value) -> ValueInfo:
    """Exporters leave fixed axes of outputs free, and callers that size buffers count on their inference."""
    if info.kind != "tensor" or info.optional:
        return info
    shape = info.shape
    if inferred.shape is not None and (shape is None or len(shape) == len(inferred.shape)):
        declared = shape or (None,) * len(inferred.shape)
        shape = tuple(found if isinstance(found, int) else dim for dim, found in zip(declared, inferred.shape))
    return replace(info, dtype=inferred.dtype if info.dtype is None else info.dtype, shape=shape)


def _listed(infos: list[ValueInfo], most: int = 8) -> str:
    names = ", ".join(repr(info.name) for info in infos[:most])
    return f"{names} and {len(infos) - most} more" if len(infos) > most else names or "none"
