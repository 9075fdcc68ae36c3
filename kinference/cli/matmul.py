"""`kinference bench --matmul`: matrix products beside NumPy."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import partial

import click
import numpy as np

from kinference.cli.accuracy import relative_error
from kinference.cli.display import duration
from kinference.cli.timing import take_turns, timed_turn
from kinference.errors import InputError

Size = tuple[int, int, int]

_NUMPY = ("numpy", "float32")

# Fixed widths, so that each row can be shown as soon as it is measured.
_ROW = "{:<18} {:>7}  {:<10} {:<9} {:>10} {:>7} {:>8} {:>8} {:>9}"


def operands(size: Size) -> tuple[np.ndarray, np.ndarray]:
    rows, depth, columns = size
    normal = np.random.default_rng(0).standard_normal
    try:
        return normal((rows, depth), np.float32), normal((depth, columns), np.float32)
    except ValueError as error:
        raise InputError(f"cannot multiply {size_label(size)}: {error}") from None


def exact_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.astype(np.float64) @ b.astype(np.float64)


def size_label(size: Size) -> str:
    return "x".join(map(str, size))


def product_flops(size: Size) -> int:
    return 2 * math.prod(size)


def compare_matmul(
    sizes: Sequence[Size],
    thread_counts: Sequence[int] | None,
    precisions: Sequence[str],
    rounds: int,
    turn_seconds: float,
) -> None:
    from threadpoolctl import threadpool_limits

    from kinference import kernels
    from kinference.cpu.machine import default_threads, team

    # NumPy gets no more threads than kinference would use.
    counts = list(dict.fromkeys(map(team, thread_counts))) if thread_counts else [default_threads().value]
    if core_type := os.environ.get("OPENBLAS_CORETYPE"):
        click.echo(f"note: OPENBLAS_CORETYPE={core_type} may keep NumPy from its fastest kernels", err=True)
    click.echo(
        _ROW.format("NxKxM", "threads", "engine", "precision", "median", "spread", "GFLOP/s", "error", "vs NumPy")
    )
    for size in sizes:
        a, b = operands(size)
        exact = exact_product(a, b)
        out = np.empty(exact.shape, np.float32)  # shared and reused, so that neither is timed on page faults
        for threads in counts:
            calls: dict[tuple[str, str], Callable[[], np.ndarray]] = {
                ("kinference", precision): partial(kernels.matmul, a, b, precision, out=out, threads=threads)
                for precision in precisions
            }
            calls[_NUMPY] = partial(np.matmul, a, b, out=out)
            with threadpool_limits(threads, user_api="blas"):
                errors = {name: relative_error(call(), exact) for name, call in calls.items()}
                turns = {name: partial(timed_turn, call, turn_seconds) for name, call in calls.items()}
                timings = take_turns(turns, rounds)
            for name, timing in timings.items():
                figures = (
                    duration(timing.median),
                    f"{timing.spread:.1%}",
                    f"{product_flops(size) / timing.median / 1e9:.1f}",
                    f"{errors[name]:.1e}",
                    f"{timing.speed_over(timings[_NUMPY]):.2f}x",
                )
                click.echo(_ROW.format(size_label(size), threads, *name, *figures))
