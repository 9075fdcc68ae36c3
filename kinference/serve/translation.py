"""LibreTranslate's /translate and /languages."""

from __future__ import annotations

from email import policy
from email.parser import BytesParser
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

from kinference.serve.catalog import Catalog, Served
from kinference.serve.exchange import Exchange
from kinference.serve.fields import STRING, STRINGS, Fields, check_count, check_length, one_of, parsed, whole
from kinference.serve.options import Limits
from kinference.serve.refusal import Refusal, blaming
from kinference.text import Result, Translator
from kinference.text.request import Request
from kinference.text.settings import Settings
from kinference.text.translator import joined

_AUTO = "auto"
_MOST_FORM_FIELDS = 32


async def languages(exchange: Exchange) -> None:
    await _authorized_fields(exchange)
    targets: dict[str, dict[str, None]] = {}
    for _, translator in _pairs(exchange.service.catalog.able_to("translate")):
        targets.setdefault(str(translator.source), {})[str(translator.target)] = None
        targets.setdefault(str(translator.target), {})
    listed = [{"code": code, "name": code, "targets": list(to)} for code, to in targets.items()]
    await exchange.answer(listed)


async def translate(exchange: Exchange) -> None:
    fields, limits = await _authorized_fields(exchange), exchange.limits
    given, source = fields.require("q", STRINGS), fields.require("source", STRING).lower()
    target = fields.require("target", STRING).lower()
    served, translator = _choose(exchange.service.catalog, fields.get("model", STRING), source, target)
    fields.get("format", one_of("text"))
    alternatives = fields.get("alternatives", whole(0, limits.max_beams - 1), 0)
    beams = fields.get("num_beams", whole(1, limits.max_beams))
    tokens = fields.get("max_tokens", whole(1, limits.max_new_tokens))
    fields.finish()
    settings = _settings(translator, limits, beams, tokens, alternatives + 1)

    single = isinstance(given, str)
    texts = {"q": given} if single else {f"q[{index}]": text for index, text in enumerate(given)}
    lines = {field: text.split("\n") for field, text in texts.items()}
    check_count(count := sum(map(len, lines.values())), limits.max_texts, "q")
    exchange.enter(served, "translate")
    plan = await exchange.tokenize(lambda: _requests(translator, lines, settings, limits), count)
    requests = [request for text in plan for line in text for request in line]
    results = await exchange.run(requests)
    exchange.tokens["prompt"] = sum(len(request.tokens) for request in requests)
    exchange.tokens["completion"] = sum(len(result.tokens) for result in results)

    upcoming = iter(results)
    by_text = [[list(islice(upcoming, len(line))) for line in text] for text in plan]
    best = [_text(text, 0) for text in by_text]
    columns: dict[str, list[Any]] = {"translatedText": best}
    if alternatives:
        others = [dict.fromkeys(_text(text, rank) for rank in range(alternatives + 1)) for text in by_text]
        columns["alternatives"] = [list(each)[1:] for each in others]
    if source == _AUTO:  # It is the only language that fits, and nothing was detected.
        columns["detectedLanguage"] = [{"language": translator.source, "confidence": 0}] * len(best)
    if any(cut := [any(part.finish_reason == "length" for line in text for part in line) for text in by_text]):
        columns["truncated"] = cut
    await exchange.answer({name: column[0] if single else column for name, column in columns.items()})


async def _authorized_fields(exchange: Exchange) -> Fields:
    """From JSON or a form. These clients send their key as a field."""
    body = await exchange.body(exchange.limits.max_text_body)
    content_type = exchange.headers.get("content-type", "")
    is_form = content_type.lower().startswith(("application/x-www-form-urlencoded", "multipart/form-data"))
    if not body:
        fields = Fields({})
    elif is_form and not body.lstrip().startswith(b"{"):  # curl calls JSON a form unless it is told otherwise
        fields = Fields(await exchange.compute(lambda: _form(body, content_type)))
    else:
        fields = Fields(parsed(body))
    exchange.service.access.check_key(exchange.headers, fields.get("api_key", STRING))
    return fields


def _form(body: bytes, content_type: str) -> dict[str, Any]:
    pairs: list[tuple[Any, Any]]
    try:
        if content_type.lower().startswith("multipart/"):
            if body.count(b"\n--") > _MOST_FORM_FIELDS:
                raise ValueError("too many fields")
            head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
            parts: Any = BytesParser(policy=policy.HTTP).parsebytes(head + body).iter_parts()
            pairs = [(each.get_param("name", "", "content-disposition"), _decoded(each)) for each in parts]
        else:
            pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MOST_FORM_FIELDS)
    except ValueError as error:
        raise Refusal(f"is not a valid form: {error}", "body") from None
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise Refusal("is given twice; send a list as JSON", str(name))
        is_number = name in ("alternatives", "num_beams", "max_tokens") and value.isdecimal() and len(value) < 20
        values[str(name)] = int(value) if is_number else value
    return values


def _decoded(part: Any) -> str:
    return (part.get_payload(decode=True) or b"").decode()


def _pairs(models: list[Served]) -> list[tuple[Served, Translator]]:
    return [(served, translator) for served in models for translator in served.translators]


def _choose(catalog: Catalog, name: str | None, source: str, target: str) -> tuple[Served, Translator]:
    """The first model that has the pair."""
    pairs = _pairs(catalog.able_to("translate") if name is None else [catalog.find(name, "translate")])
    from_source = [pair for pair in pairs if source in (_AUTO, str(pair[1].source).lower())]
    fitting = [pair for pair in from_source if target == str(pair[1].target).lower()]
    if len({translator.source for _, translator in fitting}) == 1:
        return fitting[0]
    known = ", ".join(dict.fromkeys(f"{translator.source} to {translator.target}" for _, translator in pairs))
    if fitting:
        raise Refusal(f"languages are not detected, so name one; the server translates {known}", "source")
    field, language = ("target", target) if from_source else ("source", source)
    raise Refusal(f"{language[:40]!r} is not supported; the server translates {known or 'nothing'}", field)


@lru_cache(maxsize=64)
def _settings(
    translator: Translator, limits: Limits, beams: int | None, tokens: int | None, results: int
) -> Settings:
    """What a request leaves out is the model's own, within the limits."""
    own = translator.resolved()
    own_tokens = (own.max_length or 0) - 1 if own.max_new_tokens is None else own.max_new_tokens
    return translator.resolved(
        num_beams=max(beams or min(own.num_beams, limits.max_beams), results),
        max_new_tokens=tokens or min(own_tokens, limits.max_new_tokens),
        num_return_sequences=results,
        do_sample=False,
    )


def _requests(
    translator: Translator, texts: dict[str, list[str]], settings: Settings, limits: Limits
) -> list[list[list[Request]]]:
    """For each text and each of its lines, those of the line's parts."""
    plan, count = [], 0
    for field, lines in texts.items():
        with blaming(field):
            parts = [translator.parts(line) for line in lines]
            check_count(count := count + sum(map(len, parts)), limits.max_texts, "q")
            check_length(
                max((len(part) for line in parts for part in line), default=0), limits.max_prompt_tokens, field
            )
            plan.append([[Request(translator.model, part, settings) for part in line] for line in parts])
    return plan


def _text(lines: list[list[Result]], rank: int) -> str:
    """The translation from each part's result of that rank, or from its last."""
    ranked = ([part.alternatives[: rank + 1][-1] for part in line] for line in lines)
    return "\n".join(joined(line).text for line in ranked)
