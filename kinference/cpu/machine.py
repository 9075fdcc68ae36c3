"""Which instruction set and how many threads to use, and why. Importing this module applies both choices."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from kinference.cpu import runtime
from kinference.errors import UnsupportedError

T = TypeVar("T")


class Choice(NamedTuple, Generic[T]):
    value: T
    reason: str


def supported_instruction_sets() -> list[str]:
    """Those that this CPU runs, the fastest last."""
    return runtime.instruction_sets()


def instruction_set() -> Choice[str]:
    supported = supported_instruction_sets()
    forced = os.environ.get("KINFERENCE_ISA", "").strip().lower()
    if not forced:
        return Choice(supported[-1], "the fastest that this CPU supports")
    if forced not in supported:
        raise UnsupportedError(f"KINFERENCE_ISA is {forced!r}, but this CPU supports {', '.join(supported)}")
    return Choice(forced, "set by KINFERENCE_ISA")


def cgroup_quota(root: Path = Path("/")) -> float:
    """The CPUs' worth of time that this process's control group and its ancestors allow."""
    quota = math.inf
    mount = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        tree = mount / controllers if os.path.isdir(mount / controllers) else mount / "cpu"
        for folder in (own, *own.parents):
            if controllers:
                fields = [_text(tree / folder / f"cpu.cfs_{part}_us").strip() for part in ("quota", "period")]
            else:
                fields = _text(mount / folder / "cpu.max").split()
            if len(fields) == 2 and all(field.isdigit() for field in fields):  # no limit is "max" or -1
                quota = min(quota, int(fields[0]) / int(fields[1]))
    return quota


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _usable_cpus() -> Choice[int]:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if os.environ.get("OMP_PROC_BIND") or os.environ.get("OMP_PLACES"):
        allowed = max(allowed, runtime.openmp_cpus())  # OpenMP has already narrowed this thread's own mask
    if allowed > (quota := cgroup_quota()):
        return Choice(max(int(quota), 1), f"the control group's quota is {quota:g} CPUs")
    return Choice(allowed, f"the process may run on {allowed} of {os.cpu_count()} CPUs")


def default_threads() -> Choice[int]:
    if (limit := runtime.openmp_limit()) < _CPUS.value:
        return Choice(limit, "limited by OMP_NUM_THREADS or threadpoolctl")
    return _CPUS


def team(threads: int | None) -> int:
    """A thread setting as the kernels take it: 0 follows the default, and more than the CPUs would be slower."""
    return 0 if threads is None else min(threads, _CPUS.value)


_CPUS = _usable_cpus()
runtime.set_default_threads(_CPUS.value)
runtime.use_instruction_set(instruction_set().value)
