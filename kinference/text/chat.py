"""Conversations to text, through a model's chat template in jinja2's immutable sandbox."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from kinference.errors import InputError, ModelError, UnsupportedError


def render(template: str | None, tokenizer_config: Mapping[str, Any], messages: Sequence[Any]) -> str:
    """The conversation, up to where the assistant's answer starts."""
    if not template:
        raise InputError("this model has no chat template; give the prompt as a string")
    for message in messages:
        if not (isinstance(message, Mapping) and isinstance(message.get("role"), str) and "content" in message):
            raise InputError(f"a chat message needs a 'role' and a 'content', unlike {message!r:.80}")
    special_tokens = {
        name: token.get("content") if isinstance(token, Mapping) else token
        for name, token in tokenizer_config.items()
        if name.endswith("_token") and isinstance(token, str | Mapping)
    }
    compiled = _compile(template)
    from jinja2.exceptions import SecurityError

    try:
        return compiled.render(
            special_tokens, messages=list(messages), add_generation_prompt=True, tools=None, documents=None
        )
    except InputError:
        raise
    except SecurityError as error:
        raise ModelError(f"the chat template does something that the sandbox forbids: {error}") from None
    except Exception as error:
        raise InputError(f"the chat template fails on these messages: {error}") from error


@lru_cache(maxsize=8)
def _compile(template: str) -> Any:
    try:
        from jinja2 import TemplateError
        from jinja2.ext import Extension
        from jinja2.sandbox import ImmutableSandboxedEnvironment
    except ImportError:
        raise UnsupportedError("chat templates need jinja2: pip install 'kinference[text]'") from None

    class Generation(Extension):
        """`{% generation %}` marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", Generation]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    try:
        return environment.from_string(template)
    except TemplateError as error:
        raise ModelError(f"the chat template is not valid: {error}") from None


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the chat template refuses these messages: {message}")
