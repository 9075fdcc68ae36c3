"""Choosing the decoder for a model's files."""

from __future__ import annotations

from contextlib import ExitStack

import numpy as np

from kinference.engine import CPUEngine, InferenceEngine
from kinference.loading import ModelSource, read_model
from kinference.text.decoder import Decoder


def open_ragged(
    engine: InferenceEngine,
    decoder: ModelSource,
    encoder: ModelSource | None = None,
    tokens: np.ndarray | None = None,
    shortlist: bool = False,
) -> Decoder | str:
    """The fast decoder, or the reason why the model has to run as exported.

    `decoder` is a graph that takes a whole sequence: merged, or with an optional past, or without one.
    """
    if not isinstance(engine, CPUEngine):
        return "this device has no ragged attention"
    from kinference.text.ragged import RaggedDecoder
    from kinference.text.step_graph import DoesNotQualifyError

    with ExitStack() as stack:
        decoder_file = stack.enter_context(read_model(decoder))
        encoder_file = None if encoder is None else stack.enter_context(read_model(encoder))
        try:
            return RaggedDecoder(engine.create_factory(), decoder_file, encoder_file, tokens, shortlist)
        except DoesNotQualifyError as reason:
            return str(reason)
