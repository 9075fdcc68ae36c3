"""Opening a model's files: where they are found again, and which decoder and device run them."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinference.engine import CPUEngine, CUDAEngine, InferenceEngine
from kinference.loading import ModelSource, read_model
from kinference.loading.export_folder import ExportFolder
from kinference.loading.hub import is_hub_address
from kinference.text.decoder import Decoder
from kinference.text.device import StepDevice
from kinference.text.exported import ExportedDecoder

if TYPE_CHECKING:
    from kinference.text.ragged import RaggedDecoder


class Opened(NamedTuple):
    decoder: Decoder
    vocabulary_size: int
    fallback_reason: str | None


def lasting_place(folder: str | os.PathLike[str]) -> str | Path:
    """What names this folder in a pickle, wherever that is opened."""
    return folder if isinstance(folder, str) and is_hub_address(folder) else Path(folder).absolute()


def open_decoder(
    engine: InferenceEngine,
    folder: ExportFolder,
    decoder: str | Path,
    encoder: str | Path | None,
    tokens: np.ndarray | None,
    shortlist: bool,
) -> Opened:
    ragged = open_ragged(engine, decoder, encoder, tokens, shortlist)
    if not isinstance(ragged, str):
        return Opened(ragged, ragged.vocabulary_size, None)
    is_split = PurePath(decoder).name == "decoder_model.onnx"
    cached = folder.find_model(["decoder_with_past_model.onnx"]) if is_split else None
    device = step_device(engine) if isinstance(engine, CUDAEngine) else None
    exported = ExportedDecoder(engine, decoder, cached, encoder, tokens, device)
    return Opened(exported, exported.vocabulary_size, ragged)


def open_ragged(
    engine: InferenceEngine,
    decoder: ModelSource,
    encoder: ModelSource | None = None,
    tokens: np.ndarray | None = None,
    shortlist: bool = False,
) -> RaggedDecoder | str:
    """The fast decoder, or the reason why the model has to run as exported.

    `decoder` is a graph that takes a whole sequence: merged, or with an optional past, or without one.
    """
    device = step_device(engine)
    if device is None:
        return "this device has no ragged attention"
    from kinference.text.ragged import RaggedDecoder
    from kinference.text.step_graph import DoesNotQualifyError

    with ExitStack() as stack:
        decoder_file = stack.enter_context(read_model(decoder))
        encoder_file = None if encoder is None else stack.enter_context(read_model(encoder))
        stack.enter_context(device.in_use())
        try:
            return RaggedDecoder(device, decoder_file, encoder_file, tokens, shortlist)
        except DoesNotQualifyError as reason:
            return str(reason)


def step_device(engine: InferenceEngine) -> StepDevice | None:
    if isinstance(engine, CPUEngine):
        from kinference.text.cpu_device import CPUStepDevice

        return CPUStepDevice(engine.create_factory())
    if isinstance(engine, CUDAEngine):
        from kinference.text.cuda_device import CUDAStepDevice

        return CUDAStepDevice(engine.create_factory())
    return None
