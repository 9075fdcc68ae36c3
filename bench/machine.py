"""What the figures were measured on."""

import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import kinference as ki
from bench.engines import ENGINES, OURS
from bench.results import Ceilings
from kinference.cli.timing import wait_until_idle
from kinference.cpu import ceilings, machine

_ATTEMPTS = 2  # noise only ever lowers a ceiling, so the best attempt counts


def describe_machine(packages: Sequence[str] = ENGINES) -> dict[str, str]:
    versions = {engine: _installed_version(engine) for engine in packages} | {OURS: ki.__version__}
    return {
        "cpu": _cpu_name(),
        "instruction set": machine.instruction_set().value,
        "python": platform.python_version(),
        **versions,
    }


def measure_ceilings(threads: int, precisions: Sequence[str]) -> Ceilings:
    wait_until_idle()
    gflops = {
        name: max(ceilings.peak_gflops(threads, name) for _ in range(_ATTEMPTS))
        for name in dict.fromkeys(["float32", *precisions])
    }
    return Ceilings(gflops, max(ceilings.memory_gigabytes_per_second(threads) for _ in range(_ATTEMPTS)))


def _installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
