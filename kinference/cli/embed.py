"""`kinference embed`."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from kinference.cli.by_line import write_results
from kinference.cli.lines import STANDARD_STREAM, check_output, read_lines
from kinference.cli.options import device_option, precision_option, threads_option
from kinference.cli.text_options import POSITIVE, batch_tokens_option, file_options
from kinference.errors import InputError
from kinference.text.embedder import Embedder
from kinference.text.pooling import POOLINGS

_SUFFIXES = ("", ".npy", ".jsonl", ".ndjson", ".txt")


@click.command()
@click.argument("folder", metavar="MODEL")
@file_options
@click.option("--pooling", type=click.Choice(list(POOLINGS)), multiple=True, help="Default: the model's.")
@click.option("--normalize/--no-normalize", default=None, help="Scale to length 1. Default: as the model says.")
@click.option("--max-length", type=POSITIVE, help="The most tokens of a line to read. Default: the model's.")
@click.option("--truncate/--no-truncate", default=None, help="Cut longer lines, or stop. Default: cut and warn.")
@click.option("--prompt", help="Text to put before each line.")
@click.option("--prompt-name", metavar="NAME", help="One of the model's own prompts, such as query.")
@batch_tokens_option
@precision_option
@device_option
@threads_option
def embed(
    folder: str,
    file: Path,
    output: Path,
    pooling: tuple[str, ...],
    normalize: bool | None,
    max_length: int | None,
    truncate: bool | None,
    prompt: str | None,
    prompt_name: str | None,
    batch_tokens: int | None,
    precision: str,
    device: str,
    threads: int | None,
) -> None:
    """Embed each line of a UTF-8 file, or of standard input.

    An output that ends in .npy gets one array. Otherwise each line's vector is written as a line of JSON.

    A model without sentence-transformers' files needs --pooling:

    \b
      echo "Hello" | kinference embed hf://Xenova/all-MiniLM-L6-v2 --pooling mean
    """
    from tqdm import tqdm

    if output != STANDARD_STREAM and output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot write vectors as {output.suffix}; name a .npy or a .jsonl file")
    check_output(output, [file])
    lines = read_lines(file)
    embedder = Embedder(folder, pooling or None, device, precision, threads, normalize, max_length)
    as_array, limit = output.suffix.lower() == ".npy", embedder.max_length

    if truncate is False and limit:  # before anything is written
        for number, line in enumerate(lines, 1):
            if (count := len(embedder.tokenize([line], prompt, prompt_name)[0])) > limit:
                raise InputError(f"line {number}: it has {count} tokens, and the limit is {limit}")

    def work(part: list[str], before: int, progress: Callable[[], object]) -> bytes:
        sequences = embedder.tokenize(part, prompt, prompt_name)
        for number, tokens in enumerate(sequences, before + 1):
            if truncate is None and limit and len(tokens) > limit:
                warning = f"line {number} was cut from {len(tokens)} to {limit} tokens; see --truncate"
                tqdm.write(f"kinference: warning: {warning}", sys.stderr)
        vectors = embedder.embed_tokens(sequences, prompt, prompt_name, True, batch_tokens, progress)
        return vectors.tobytes() if as_array else _json_lines(vectors)

    write_results(lines, work, output, _array_header((len(lines), embedder.dimension)) if as_array else b"")


def _array_header(shape: tuple[int, int]) -> bytes:
    header, description = io.BytesIO(), np.dtype(np.float32).str
    np.lib.format.write_array_header_1_0(header, {"descr": description, "fortran_order": False, "shape": shape})
    return header.getvalue()


def _json_lines(vectors: np.ndarray) -> bytes:
    line = f"[{', '.join(['%.9g'] * vectors.shape[1])}]\n"  # nine digits name any float32 exactly
    text = "".join(line % tuple(vector) for vector in vectors.tolist())
    return text.replace("nan", "NaN").replace("inf", "Infinity").encode()
