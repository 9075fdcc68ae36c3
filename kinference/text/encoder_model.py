"""An exported model that gives a vector for each token: its encoder, its configs and its tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from kinference.engine import CUDAEngine, engine_for
from kinference.errors import InputError, ModelError
from kinference.loading.export_folder import ExportFolder
from kinference.options import checked_count
from kinference.text.encoders import Tokens, open_encoder
from kinference.text.tokenizer import Tokenizer

T = TypeVar("T")

_NO_LIMIT = 10**9  # tokenizer_config.json says 1e30 for none
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 256, 16384  # on a CPU, a layer's rows then stay in L2
# These count their positions from after the padding token's id, which is 1.
_TWO_UNUSED_POSITIONS = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer"}


class TextError(InputError):
    """A fault in one of the texts, which count from 1."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(number, problem)
        self.number, self.problem = number, problem

    def __str__(self) -> str:
        return f"text {self.number}: {self.problem}"


class EncoderModel:
    """`task` is optimum's name for the export. `max_length` replaces the tokenizer's limit, within the model's."""

    def __init__(
        self,
        files: ExportFolder,
        task: str,
        device: str,
        precision: str,
        threads: int | None,
        max_length: int | None = None,
    ) -> None:
        self.engine = engine_for(device, precision, threads)
        source = files.model(["model.onnx", "encoder_model.onnx"], task)
        self.config: dict[str, Any] = files.settings("config.json") or {}
        self.tokenizer_config: dict[str, Any] = files.settings("tokenizer_config.json") or {}
        if (file := files.file("tokenizer.json")) is None:
            raise ModelError(f"{files.label}: has no tokenizer.json, which the exporter writes beside the model")
        self.tokenizer = Tokenizer(file)
        self.before, self.after = self.tokenizer.frame()
        self.max_length = self._length_limit(max_length)
        self.vocabulary_size = _limit(self.config.get("vocab_size"))
        self.encoder = open_encoder(self.engine, source)
        self.width: int = self.encoder.run([self.tokenizer.encode("a") or [0]]).shape[1]

    def _length_limit(self, wanted: int | None) -> int | None:
        config = self.config
        positions = _limit(config.get("max_position_embeddings")) or _limit(config.get("n_positions"))
        if positions and str(config.get("model_type")) in _TWO_UNUSED_POSITIONS:
            positions -= 2
        if wanted is not None and positions and wanted > positions:
            raise InputError(f"the length limit is {wanted}, but the model takes only {positions} tokens")
        limits = [wanted or _limit(self.tokenizer_config.get("model_max_length")), positions]
        limit = min(filter(None, limits), default=None)
        if limit is not None and limit <= len(self.before) + len(self.after):
            raise InputError(f"a length limit of {limit} leaves no room beside the special tokens")
        return limit

    def rows(self, sequences: Sequence[Tokens], batch_tokens: int | None) -> Iterator[tuple[int, np.ndarray]]:
        """Each sequence's place and its [tokens, width], in any order."""
        default = _GPU_BATCH_TOKENS if isinstance(self.engine, CUDAEngine) else _CPU_BATCH_TOKENS
        lengths = [len(sequence) for sequence in sequences]
        batches = list(self.encoder.batches(lengths, checked_count("batch_tokens", batch_tokens) or default))
        results = self.encoder.run_all([[sequences[place] for place in batch] for batch in batches])
        for batch, rows in zip(batches, results, strict=True):
            start = 0
            for place in batch:
                yield place, rows[start : start + lengths[place]]
                start += lengths[place]


def _limit(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 < value < _NO_LIMIT else None


def checked_progress(progress: Callable[[], object] | None) -> Callable[[], object]:
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function such as a tqdm bar's update, not {type(progress).__name__}")
    return progress or (lambda: None)


def for_each_text(work: Callable[[str], T], texts: Iterable[str]) -> list[T]:
    """An error says which text caused it."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list of strings, not {type(texts).__name__}")
    results = []
    for number, text in enumerate(texts, 1):
        try:
            if not isinstance(text, str):
                raise InputError(f"expected a string, not {type(text).__name__}")
            results.append(work(text))
        except InputError as error:
            raise TextError(number, str(error)) from None
    return results
