"""What a measurement yields, and what follows from it."""

from dataclasses import dataclass, field

from bench.cases import Work
from bench.engines import OURS
from kinference.cli.timing import Timing

_CACHED_BYTES = 64e6  # smaller weights may stay in the last-level cache, where the memory's speed is no limit


@dataclass(frozen=True)
class Ceilings:
    gflops: dict[str, float]  # by precision
    gigabytes_per_second: float

    def share(self, work: Work, seconds: float, precision: str) -> tuple[float, str]:
        """The share of the ceiling that binds this work, and which one that is."""
        streamed = len(work.feeds) * work.weight_bytes if work.weight_bytes > _CACHED_BYTES else 0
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


@dataclass
class Result:
    """One case. `against` names the peer that the target refers to; without it, that is the fastest one."""

    case: str
    threads: int
    entries: dict[str, Entry]
    target: float | None
    against: str | None = None
    subject: str = OURS
    allowed_bytes: int | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def speed(self, name: str, peer: str | None = None) -> float | None:
        """How many times as fast as `peer`, or as the fastest peer, `name` ran."""
        peers = [e.timing.median for n, e in self.entries.items() if n != self.subject and peer in (None, n)]
        return min(peers) / self.entries[name].timing.median if peers and name in self.entries else None

    @property
    def target_ratio(self) -> float | None:
        return self.speed(self.subject, self.against)

    @property
    def met(self) -> bool | None:
        return None if self.target is None or self.target_ratio is None else self.target_ratio >= self.target

    @property
    def memory_met(self) -> bool | None:
        peak = self.entries[self.subject].peak_bytes if self.subject in self.entries else None
        return None if peak is None or self.allowed_bytes is None else peak <= self.allowed_bytes
