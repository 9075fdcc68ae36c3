"""What the operator of a service chooses."""

from __future__ import annotations

from dataclasses import dataclass

MEBIBYTE = 1 << 20
TEXTS_A_PLACE = 32
_LARGEST_BODIES_HELD = 8


@dataclass(frozen=True)
class Limits:
    max_body: int = 64 * MEBIBYTE
    max_text_body: int = MEBIBYTE
    max_texts: int = 2048
    max_prompt_tokens: int = 8192
    max_new_tokens: int = 2048
    max_beams: int = 16
    max_queue: int = 256  # places, for each model. A request takes one for every TEXTS_A_PLACE texts
    batch_size: int = 32
    client_timeout: float = 30
    drain_timeout: float = 30

    @property
    def max_held_bytes(self) -> int:
        """Of all bodies together."""
        return _LARGEST_BODIES_HELD * max(self.max_body, self.max_text_body)


@dataclass(frozen=True)
class Loading:
    """How to open the models. The languages and the prefix are those of `Translator`."""

    device: str = "cpu"
    precision: str = "float32"
    threads: int | None = None
    pooling: str | None = None
    normalize: bool | None = None
    max_length: int | None = None
    source: str | None = None
    target: str | None = None
    prefix: str | None = None


@dataclass(frozen=True)
class Network:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = None
    allow_unauthenticated: bool = False
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
