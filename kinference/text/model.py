"""An exported text model: its decoder, its configs and its tokenizer."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from kinference.engine import engine_for
from kinference.errors import InputError, ModelError
from kinference.loading.export_folder import ExportFolder
from kinference.text.decoder import Decoder
from kinference.text.opening import lasting_place, open_decoder
from kinference.text.pieces import PieceTokenizer
from kinference.text.tokenizer import Tokenizer

_POSITION_LIMITS = ("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")
_ESSENTIAL_TOKENS = ("eos_token_id", "forced_bos_token_id", "forced_eos_token_id")


class TextModel:
    """`folder` is what `optimum-cli export onnx` writes, or `hf://owner/repo`.

    `vocabulary` restricts the search to those token ids and the end and forced tokens of the configs.
    `fallback_reason` is None, or says why the model runs as exported rather than on the ragged decoder.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: str = "cpu",
        precision: str = "float32",
        threads: int | None = None,
        vocabulary: Iterable[int] | None = None,
        shortlist: bool = False,
    ) -> None:
        self._engine = engine_for(device, precision, threads)
        self._folder = files = ExportFolder(folder)
        config = files.settings("config.json")
        self.config: dict[str, Any] = config or {}
        self.is_encoder_decoder = bool(self.config.get("is_encoder_decoder"))
        decoders = ["decoder_model_merged.onnx", "decoder_model.onnx"]
        if self.is_encoder_decoder:
            encoder = files.model(["encoder_model.onnx"], "text2text-generation-with-past")
            decoder = files.model(decoders, "text2text-generation-with-past")
        else:
            encoder, decoder = None, files.model(["model.onnx", *decoders], "text-generation-with-past")
        if config is None:
            raise ModelError(f"{files.label}: has no config.json, which the exporter writes beside the model")
        self.generation_config: dict[str, Any] = files.settings("generation_config.json") or {}
        self.tokenizer_config: dict[str, Any] = files.settings("tokenizer_config.json") or {}
        self.chat_template = self._read_chat_template()
        self._tokenizer = _tokenizer_in(files)
        limits = (self.config.get(name) for name in _POSITION_LIMITS)
        self.max_positions: int | None = next((n for n in limits if isinstance(n, int) and n > 0), None)

        tokens = None if vocabulary is None else self._searched_tokens(vocabulary)
        self._arguments = lasting_place(folder), device, precision, threads, tokens, shortlist
        opened = open_decoder(self._engine, files, decoder, encoder, tokens, shortlist)
        self.decoder: Decoder = opened.decoder
        self.vocabulary_size: int = opened.vocabulary_size
        self.fallback_reason: str | None = opened.fallback_reason
        declared = self.config.get("vocab_size")
        if isinstance(declared, int) and self.vocabulary_size < declared and not self.is_encoder_decoder:
            raise ModelError(
                f"{files.label}: does not generate text: it gives {self.vocabulary_size} logits for a token, "
                f"but its vocabulary has {declared}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the folder, and opens it again."""
        return type(self), self._arguments

    @property
    def threads(self) -> int:
        return self._engine.thread_count()

    def _read_chat_template(self) -> str | None:
        template = self._folder.text("chat_template.jinja") or self.tokenizer_config.get("chat_template")
        if isinstance(template, list):  # several, by name
            named = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
            template = next(named, {}).get("template")
        return template if isinstance(template, str) else None

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        return self._needed_tokenizer().encode(text, special_tokens)

    def decode(self, tokens: Sequence[int], skip_special: bool = True) -> str:
        return self._needed_tokenizer().decode(tokens, skip_special)

    def _needed_tokenizer(self) -> Tokenizer | PieceTokenizer:
        if self._tokenizer is None:
            raise ModelError(
                f"{self._folder.label}: has no tokenizer.json, so it works on token ids, not on text. Add that "
                "file or, if the tokenizer has no such form, encode with transformers' "
                "AutoTokenizer, pass the ids to Generator.generate and decode each result's tokens"
            )
        return self._tokenizer

    def _searched_tokens(self, vocabulary: Iterable[int]) -> np.ndarray:
        tokens = list(vocabulary) if isinstance(vocabulary, Iterable) else []
        if not tokens or not all(isinstance(token, Integral) and 0 <= int(token) < 2**63 for token in tokens):
            raise InputError("the vocabulary must be a list of token ids, and not empty")
        tasks = self.config.get("task_specific_params")
        for config in (self.config, self.generation_config, *(tasks.values() if isinstance(tasks, dict) else ())):
            for name in _ESSENTIAL_TOKENS if isinstance(config, dict) else ():
                ids = config[name] if isinstance(config.get(name), list) else [config.get(name)]
                tokens += [token for token in ids if isinstance(token, int) and token >= 0]
        return np.unique(np.array(tokens, np.int64))


def _tokenizer_in(files: ExportFolder) -> Tokenizer | PieceTokenizer | None:
    if file := files.file("tokenizer.json"):
        return Tokenizer(file)
    if (source := files.file("source.spm")) and (vocabulary := files.settings("vocab.json")):
        return PieceTokenizer(source, vocabulary, files.settings("target_vocab.json"))
    return None
