"""OpenAI's /v1/completions and /v1/chat/completions."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from os import urandom
from time import time
from typing import Any

from pydantic_core import to_json

from kinference.serve.exchange import Exchange
from kinference.serve.fields import (
    FLAG,
    LIST,
    STRING,
    STRINGS,
    Fields,
    Kind,
    check_count,
    check_length,
    number,
    one_of,
    whole,
)
from kinference.serve.options import Limits
from kinference.serve.refusal import Refusal, blaming
from kinference.text import Generator, Result
from kinference.text.request import Request
from kinference.text.settings import Settings

_COMPLETION_TOKENS = 16  # OpenAI's default
_MOST_STOPS, _LONGEST_STOP = 16, 256
_SEEDS = 2**64
_ROLE = one_of("system", "developer", "user", "assistant")
_CONTENT = Kind("a string or a list of text parts", lambda x: type(x) in (str, list))
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
}
_NEUTRAL_IN_CHAT = _NEUTRAL | {
    "top_logprobs": (0,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (False, True),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "service_tier": ("auto", "default"),
}


class _Completion:
    """The requests of all prompts, `choices` for each, and the form of their answer."""

    prefix, kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, exchange: Exchange, fields: Fields, task: Any, max_tokens: int) -> None:
        self._exchange, limits = exchange, exchange.limits
        self._served = exchange.service.catalog.find(fields.get("model", STRING), task)
        self._task = task
        self.choices = fields.get("n", whole(1, limits.max_beams), 1)
        self._settings = _read_settings(fields, self._served.generator, limits, max_tokens, self.choices)
        self._streams = fields.get("stream", FLAG, False)
        options = fields.within("stream_options")
        self._streams_usage = options.get("include_usage", FLAG, False)
        options.finish({"include_obfuscation": (False,)})
        fields.ignore("user")
        self.echoes = False

    async def answer(self, prompts: dict[str, Any]) -> None:
        exchange, count = self._exchange, len(prompts) * self.choices
        check_count(count, exchange.limits.max_texts, "n")
        exchange.enter(self._served, self._task)
        self._prompts = list(prompts.values())
        requests = await exchange.tokenize(lambda: self._requests(prompts), count)
        exchange.tokens["prompt"] = sum(len(request.tokens) for request in requests[:: self.choices])
        exchange.tokens["completion"] = 0
        head = {"id": f"{self.prefix}-{urandom(16).hex()}", "created": int(time()), "model": self._served.name}
        if self._streams:
            return await self._stream(requests, {**head, "object": self.chunk_kind})
        choices = [
            self._choice(index, self.content(self._echo(index) + result.text), result)
            for index, result in enumerate(await exchange.run(requests))
        ]
        await exchange.answer({**head, "object": self.kind, "choices": choices, "usage": self._usage()})

    def content(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def piece(self, text: str, first: bool) -> dict[str, Any]:
        return {"text": text}

    def _requests(self, prompts: dict[str, Any]) -> list[Request]:
        model, settings = self._served.generator.model, self._settings
        requests = []
        for field, prompt in prompts.items():
            with blaming(field):
                first = Request(model, prompt, settings)
            check_length(len(first.tokens), self._exchange.limits.max_prompt_tokens, field)
            requests.append(first)
            for choice in range(1, self.choices):
                seed = None if settings.seed is None else settings.seed + choice * _SEEDS
                requests.append(Request(model, first.tokens, replace(settings, seed=seed)))
        return requests

    async def _stream(self, requests: list[Request], head: dict[str, Any]) -> None:
        exchange, begun = self._exchange, set()
        if self._streams_usage:
            head["usage"] = None
        async for (index, text, _), result in exchange.stream(requests):
            first = index not in begun
            begun.add(index)
            content = self.piece(self._echo(index) + text if first else text, first)
            await exchange.send_event(to_json({**head, "choices": [self._choice(index, content, result)]}))
        if self._streams_usage:
            await exchange.send_event(to_json({**head, "choices": [], "usage": self._usage()}))
        await exchange.send_event(b"[DONE]", last=True)

    def _echo(self, index: int) -> str:
        prompt = self._prompts[index // self.choices] if self.echoes else ""
        return prompt if isinstance(prompt, str) else self._served.generator.model.decode(prompt)

    def _choice(self, index: int, content: dict[str, Any], result: Result | None) -> dict[str, Any]:
        reason = None
        if result:
            self._exchange.tokens["completion"] += len(result.tokens)
            reason = "length" if result.finish_reason == "length" else "stop"
        return {"index": index, **content, "logprobs": None, "finish_reason": reason}

    def _usage(self) -> dict[str, int]:
        tokens = self._exchange.tokens
        return {f"{kind}_tokens": count for kind, count in {**tokens, "total": sum(tokens.values())}.items()}


class _Chat(_Completion):
    prefix, kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def content(self, text: str) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def piece(self, text: str, first: bool) -> dict[str, Any]:
        return {"delta": {"role": "assistant", "content": text} if first else {"content": text}}


async def completions(exchange: Exchange) -> None:
    fields, limits = await exchange.text_fields(), exchange.limits
    default = min(_COMPLETION_TOKENS, limits.max_new_tokens)
    max_tokens = fields.get("max_tokens", whole(0, limits.max_new_tokens), default)
    completion = _Completion(exchange, fields, "complete", max_tokens)
    completion.echoes = fields.get("echo", FLAG, False)
    prompts = fields.texts("prompt", limits.max_texts)
    fields.finish(_NEUTRAL | {"best_of": (completion.choices, 1), "suffix": ("",)})
    await completion.answer(prompts)


async def chat_completions(exchange: Exchange) -> None:
    fields, most = await exchange.text_fields(), exchange.limits.max_new_tokens
    max_tokens = fields.get(
        "max_completion_tokens", whole(1, most), fields.get("max_tokens", whole(1, most), most)
    )
    chat = _Chat(exchange, fields, "chat", max_tokens)
    messages = [_message(each, f"messages[{i}]") for i, each in enumerate(fields.require("messages", LIST))]
    if not messages:
        raise Refusal("must not be empty", "messages")
    fields.ignore("metadata", "safety_identifier", "prompt_cache_key")
    fields.finish(_NEUTRAL_IN_CHAT)
    await chat.answer({"messages": messages})


def _message(given: Any, path: str) -> dict[str, str]:
    fields = Fields(given, path)
    role, content = fields.require("role", _ROLE), fields.require("content", _CONTENT)
    if isinstance(content, list):
        content = "\n".join(_text_part(Fields(part, f"{path}.content[{i}]")) for i, part in enumerate(content))
    message = {"role": "system" if role == "developer" else role, "content": content}
    if name := fields.get("name", STRING):
        message["name"] = name
    fields.finish({"tool_calls": ([],), "annotations": ([],)})
    return message


def _text_part(fields: Fields) -> str:
    fields.require("type", one_of("text"))
    text = fields.require("text", STRING)
    fields.finish()
    return text


def _read_settings(
    fields: Fields, generator: Generator, limits: Limits, max_tokens: int, choices: int
) -> Settings:
    """What a request leaves out is as the model's files have it."""
    stops = fields.get("stop", STRINGS)
    stops = [stops] if isinstance(stops, str) else stops
    if stops and (len(stops) > _MOST_STOPS or not all(0 < len(stop) <= _LONGEST_STOP for stop in stops)):
        raise Refusal(f"must be at most {_MOST_STOPS} strings of 1 to {_LONGEST_STOP} characters", "stop")
    seed = fields.get("seed", whole(-_SEEDS // 2, _SEEDS - 1))
    read = {
        "stop_strings": None if stops is None else tuple(stops),
        "seed": None if seed is None else seed % _SEEDS,
        "temperature": fields.get("temperature", number(0, 2)),
        "top_p": fields.get("top_p", number(0, 1)),
        "top_k": fields.get("top_k", whole(0, 2**31)),
        "num_beams": fields.get("num_beams", whole(1, limits.max_beams)),
        "context_tokens": fields.get("context_tokens", whole(1, limits.max_prompt_tokens)),
        "min_new_tokens": fields.get("min_tokens", whole(0, max_tokens)),
        "repetition_penalty": fields.get("repetition_penalty", number(0.01, 100)),
        "length_penalty": fields.get("length_penalty", number(-20, 20)),
    }
    given = {name: value for name, value in read.items() if value is not None}
    if given.get("num_beams", 1) > 1:
        if given.get("temperature") or choices > 1:
            raise Refusal("above 1 does not go with a temperature above 0, or with n", "num_beams")
        given["do_sample"] = False
    elif given.get("temperature") == 0:
        given["do_sample"] = False
    elif given.keys() & {"temperature", "top_p", "top_k"} or choices > 1:
        given |= {"do_sample": True, "num_beams": 1}
    return _resolved(generator, limits.max_beams, **given, max_new_tokens=max_tokens)


@lru_cache(maxsize=64)
def _resolved(generator: Generator, most_beams: int, **given: Any) -> Settings:
    with blaming(None):
        settings = generator.settings(**given, num_return_sequences=1)
    return replace(settings, num_beams=min(settings.num_beams, most_beams))
