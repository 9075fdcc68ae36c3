"""OpenAI's /v1/embeddings."""

from __future__ import annotations

from base64 import b64encode
from contextlib import nullcontext
from typing import Any

import numpy as np
from pydantic_core import to_json

from kinference.serve.exchange import JSON, Exchange
from kinference.serve.fields import FLAG, STRING, check_length, one_of
from kinference.serve.refusal import Refusal, blaming
from kinference.text import Embedder


async def embeddings(exchange: Exchange) -> None:
    fields, limits = await exchange.text_fields(), exchange.limits
    served = exchange.service.catalog.find(fields.get("model", STRING), "embed")
    embedder, texts = served.embedder, fields.texts("input", limits.max_texts)
    as_text = fields.get("encoding_format", one_of("float", "base64")) == "base64"
    truncate = fields.get("truncate", FLAG, False)
    fields.ignore("user")
    fields.finish({"dimensions": (embedder.dimension,)})
    exchange.enter(served, "embed")

    def tokenize() -> list[list[int]]:
        return [
            _tokens(embedder, text, field, truncate, limits.max_prompt_tokens) for field, text in texts.items()
        ]

    sequences = await exchange.tokenize(tokenize, len(texts))
    with nullcontext() if embedder.vocabulary_size else blaming("input"):  # Only the model can then check the ids.
        vectors = await exchange.run(sequences)
    exchange.tokens["prompt"] = count = sum(min(len(each), embedder.max_length or len(each)) for each in sequences)

    entries = (
        to_json({"object": "embedding", "index": i, "embedding": _spelled(x, as_text)})
        for i, x in enumerate(vectors)
    )
    data = b",".join(await exchange.collect(entries, 4 * embedder.dimension * len(vectors)))
    head = to_json(
        {"object": "list", "model": served.name, "usage": {"prompt_tokens": count, "total_tokens": count}}
    )
    await exchange.send(b'%b,"data":[%b]}' % (head[:-1], data), JSON)


def _tokens(embedder: Embedder, text: str | list[int], field: str, truncate: bool, most: int) -> list[int]:
    with blaming(field):
        tokens = embedder.tokenize([text])[0] if isinstance(text, str) else text
    size, longest = embedder.vocabulary_size or 2**31, embedder.max_length
    if not tokens:
        raise Refusal("has no tokens", field)
    if not 0 <= min(tokens) <= max(tokens) < size:
        raise Refusal(f"token ids must be this model's, from 0 to {size - 1}; send text instead", field)
    if longest is None or longest > most:
        check_length(len(tokens), most, field)
    elif not truncate:
        check_length(len(tokens), longest, field, '; "truncate": true cuts it')
    return tokens


def _spelled(vector: np.ndarray, as_text: bool) -> Any:
    return b64encode(vector.astype("<f4", copy=False).tobytes()).decode() if as_text else vector.tolist()
