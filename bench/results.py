"""What a measurement yields, and what follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.cases import Work
from bench.contenders import FLOAT32_PEERS, Contender
from bench.models import WEIGHT_BYTES
from bench.targets import Target
from kinference.cli.timing import Timing

_CACHED_BYTES = 64e6  # smaller weights may stay in the last-level cache, where the memory's speed is no limit


@dataclass(frozen=True)
class Ceilings:
    gflops: dict[str, float]  # by precision
    gigabytes_per_second: float

    def share(self, work: Work, seconds: float, precision: str) -> tuple[float, str]:
        """The share of the ceiling that binds this work, and which one that is."""
        weight_bytes = work.weights * WEIGHT_BYTES[precision]
        streamed = len(work.feeds) * weight_bytes if weight_bytes > _CACHED_BYTES else 0
        least, limit = max(
            (work.flops / self.gflops[precision], "peak"), (streamed / self.gigabytes_per_second, "memory")
        )
        return least / 1e9 / seconds, limit


@dataclass
class Entry:
    """One contender's figures on one case."""

    timing: Timing
    error: float | None = None
    gflops: float | None = None
    ceiling_share: float | None = None
    ceiling: str | None = None
    peak_bytes: int | None = None
    allowed_bytes: int | None = None


class Verdict(NamedTuple):
    subject: str
    measure: str
    found: str
    wanted: str
    met: bool


@dataclass
class Result:
    """One case."""

    case: str
    threads: int
    entries: dict[Contender, Entry]
    targets: Sequence[Target]
    failures: dict[Contender, str] = field(default_factory=dict)

    def fastest(self, among: Iterable[Contender]) -> Contender | None:
        """Judged round by round, as speeds are."""
        timings = {name: self.entries[name].timing for name in among if name in self.entries}
        return max(timings, key=lambda name: min(map(timings[name].speed_over, timings.values())), default=None)

    def speed(self, name: Contender, rival: Contender | None = None) -> float:
        """How many times as fast as `rival` it ran. The default is the fastest float32 peer, else of all."""
        rival = rival or self.fastest(FLOAT32_PEERS) or self.fastest(self.entries) or name
        return self.entries[name].timing.speed_over(self.entries[rival].timing)

    def verdicts(self) -> list[Verdict]:
        """On the targets whose contenders took part."""
        verdicts = []
        for target in self.targets:
            subject, rival = str(target.subject), self.fastest(target.against)
            if target.subject in self.failures:
                verdicts.append(Verdict(subject, "speed", "failed", f"{target.speed:.2f}x", False))
            if target.subject not in self.entries:
                continue
            if rival is not None:
                speed = self.speed(target.subject, rival)
                figures = f"{speed:.2f}x", f"{target.speed:.2f}x"
                verdicts.append(Verdict(subject, f"speed over {rival}", *figures, speed >= target.speed))
            if target.error is not None and (error := self.entries[target.subject].error) is not None:
                figures = f"{error:.1e}", f"{target.error:.1e}"
                verdicts.append(Verdict(subject, "error", *figures, error <= target.error))
        for name, entry in self.entries.items():
            if entry.peak_bytes is not None and entry.allowed_bytes is not None:
                figures = f"{entry.peak_bytes / 1e6:.0f} MB", f"{entry.allowed_bytes / 1e6:.0f} MB"
                met = entry.peak_bytes <= entry.allowed_bytes
                verdicts.append(Verdict(str(name), "peak memory", *figures, met))
        return verdicts
