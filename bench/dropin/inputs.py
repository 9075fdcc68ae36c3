"""Sentences, a printed page and a recording."""

from pathlib import Path

import numpy as np

import kinference as ki
from bench.models import model_file
from bench.samples import sample

_PAGE_LINES, _LINE_HEIGHT, _LINE_LENGTH = 12, 48, 60
_VOICE_RATE, _DETECTOR_RATE, _DETECTOR_FRAME = 22050, 16000, 512


def sentences(file: Path, count: int) -> list[str]:
    """From all over the file."""
    every = [line for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    return every[:: max(len(every) // count, 1)][:count]


def page(file: Path) -> np.ndarray:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (960, (_PAGE_LINES + 2) * _LINE_HEIGHT), "white")
    for row, line in enumerate(sentences(file, _PAGE_LINES), 1):
        ImageDraw.Draw(image).text((40, row * _LINE_HEIGHT), line[:_LINE_LENGTH], "black", font_size=26)
    return np.array(image)


def speech() -> np.ndarray:
    """A synthetic voice that reads random phonemes, with pauses of two seconds."""
    voice = ki.load(model_file("piper"))
    spoken = [voice.predict(sample("piper", (1, count))[1])["output"].ravel() for count in range(60, 300, 20)]
    audio = np.concatenate([np.pad(each, _VOICE_RATE) for each in spoken])
    audio = np.interp(np.arange(0, len(audio), _VOICE_RATE / _DETECTOR_RATE), np.arange(len(audio)), audio)
    return audio[: len(audio) // _DETECTOR_FRAME * _DETECTOR_FRAME].astype(np.float32)
