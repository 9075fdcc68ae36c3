"""How close results are to float32's, as numbers and as a task sees them. Each input is one unpadded row."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Sums = tuple[float, ...]


class Score(NamedTuple):
    """`measure` takes one input's tokens, result and float32 result. `summarize` gets a row for each input."""

    measure: Callable[[Sequence[int], np.ndarray, np.ndarray], Sums]
    summarize: Callable[[np.ndarray], str]


def squares(actual: np.ndarray, expected: np.ndarray) -> Sums:
    """Those of the difference and of `expected`, summed."""
    return tuple(float(np.einsum("ij,ij->i", x, x).sum(dtype=np.float64)) for x in (actual - expected, expected))


def pooled_and_worst(rows: Sequence[Sums]) -> tuple[float, float]:
    """The relative L2 errors that follow from each input's `squares`."""
    differences, sizes = np.transpose(rows)
    return math.sqrt(differences.sum() / sizes.sum()), math.sqrt((differences / sizes).max())


def _cosine(tokens: Sequence[int], actual: np.ndarray, expected: np.ndarray) -> Sums:
    a, b = actual.mean(0, dtype=np.float64), expected.mean(0, dtype=np.float64)
    return (float(a @ b / np.linalg.norm(a) / np.linalg.norm(b)),)


def _cosine_summary(rows: np.ndarray) -> str:
    return f"cosine {rows.mean():.7f}, worst {rows.min():.7f}"


def _tags(tokens: Sequence[int], actual: np.ndarray, expected: np.ndarray) -> Sums:
    got, wanted = actual[1:-1].argmax(-1), expected[1:-1].argmax(-1)  # without [CLS] and [SEP]
    entity = (got != 0) | (wanted != 0)  # tag 0 is "outside", which most tokens are
    return len(wanted), (got != wanted).sum(), entity.sum()


def _tags_summary(rows: np.ndarray) -> str:
    tokens, changed, entities = rows.sum(0).astype(int)
    return f"same tag {1 - changed / tokens:.2%}: {changed} of {tokens} changed, {entities} in entities"


def _next_tokens(tokens: Sequence[int], actual: np.ndarray, expected: np.ndarray) -> Sums:
    logits = actual[:-1] - actual[:-1].max(-1, keepdims=True)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    loss = (np.log(np.exp(logits, out=logits).sum(-1)) - chosen).sum(dtype=np.float64)
    return len(logits), float(loss), (actual[:-1].argmax(-1) == expected[:-1].argmax(-1)).sum()


def _next_tokens_summary(rows: np.ndarray) -> str:
    tokens, loss, same = rows.sum(0)
    return f"perplexity {math.exp(loss / tokens):.3f}, same next token {same / tokens:.2%}"


EMBEDDINGS = Score(_cosine, _cosine_summary)
TAGS = Score(_tags, _tags_summary)
NEXT_TOKENS = Score(_next_tokens, _next_tokens_summary)
