"""Errors as answers."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from kinference.errors import InputError, KInferenceError, UnsupportedError
from kinference.text.prompts import PromptTooLongError

TOO_LONG = "context_length_exceeded"  # OpenAI's code, on which clients shorten a conversation

log = logging.getLogger("kinference.serve")


class Refusal(Exception):
    """An answer other than 200. `field` is the part of the request at fault, and starts the message."""

    def __init__(self, message: str, field: str | None = None, status: int = 400, code: str | None = None) -> None:
        self.message = message if field is None else f"{field}: {message}"
        self.field, self.status, self.code = field, status, code
        super().__init__(self.message)


@contextmanager
def blaming(field: str | None) -> Iterator[None]:
    """What the library refuses in this block is that field's fault."""
    try:
        yield
    except KInferenceError as error:
        raise Refusal(
            str(error), field, code=TOO_LONG if isinstance(error, PromptTooLongError) else None
        ) from None


def refusal_for(error: Exception) -> Refusal:
    """The service's own faults are logged, but without their messages, which may quote a request."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError | UnsupportedError):
        return Refusal(str(error))
    kind = type(error).__name__
    log.error("a request failed with %s\n%s", kind, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    if isinstance(error, MemoryError):
        return Refusal("the server lacks the memory for this request", status=503)
    return Refusal(str(error) if isinstance(error, KInferenceError) else f"internal error ({kind})", status=500)
