"""Text to token ids and back, with a SentencePiece model for each language and one vocabulary, as Marian has."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kinference.errors import ModelError, UnsupportedError
from kinference.text.tokenizer import check_encodable

_END, _UNKNOWN, _PADDING = "</s>", "<unk>", "<pad>"
_TARGET_LANGUAGE = re.compile(r">>[^<]+<<")  # how a line picks one of several
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


class PieceTokenizer:
    """`target_vocabulary` is None if the languages share one."""

    def __init__(
        self, source: Path, vocabulary: Mapping[str, Any], target_vocabulary: Mapping[str, Any] | None
    ) -> None:
        try:
            import sentencepiece
        except ImportError:
            raise UnsupportedError('this model needs sentencepiece: pip install "kinference[text]"') from None
        try:
            self._splitter = sentencepiece.SentencePieceProcessor(model_proto=source.read_bytes())
            self._splitter.encode("")
            self._pieces = {int(token): piece for piece, token in (target_vocabulary or vocabulary).items()}
            self._tokens = {piece: int(token) for piece, token in vocabulary.items()}
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(f"cannot read the tokenizer {source} with its vocab.json: {error}") from None
        if _END not in self._tokens or _UNKNOWN not in self._tokens:
            raise ModelError(f"the vocab.json beside {source} lacks {_END} or {_UNKNOWN}")

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        check_encodable(text)
        language = _TARGET_LANGUAGE.match(text)
        pieces = [language[0]] if language else []
        pieces += self._splitter.encode(text[language.end() if language else 0 :], out_type=str)
        unknown = self._tokens[_UNKNOWN]
        return [self._tokens.get(piece, unknown) for piece in pieces] + [self._tokens[_END]] * special_tokens

    def decode(self, tokens: Sequence[int], skip_special: bool = True) -> str:
        pieces = [self._pieces.get(int(token), _UNKNOWN) for token in tokens]
        skipped = (_END, _UNKNOWN, _PADDING) if skip_special else ()
        return "".join(piece for piece in pieces if piece not in skipped).replace(_SPACE, " ").strip()
