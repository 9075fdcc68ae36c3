"""The example for Ray Data, on a real local cluster."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from engine.models import FIXTURES

from kinference.text import Embedder, Translator

ROOT = Path(__file__).parents[2]
ENCODER, T5 = FIXTURES / "bert", FIXTURES / "text" / "t5"
LINES = [f"{first} {second}" for first in ("hello", "It is", "the", "a") for second in ("world", "good", "cat")]


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_every_line_gets_the_vector_and_the_translation_that_one_process_gives(tmp_path):
    pytest.importorskip("ray")
    parquet = pytest.importorskip("pyarrow.parquet")
    (source := tmp_path / "lines.txt").write_text("\n".join(LINES))
    models = ["--embedder", ENCODER, "--pooling", "mean", "--translator", T5]
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "ray_data.py", source, tmp_path / "rows", *models],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    rows = sorted(parquet.read_table(tmp_path / "rows").to_pylist(), key=lambda row: LINES.index(row["text"]))
    assert [row["text"] for row in rows] == LINES
    assert [row["translation"] for row in rows] == Translator(T5, target="de").translate(LINES)
    expected = Embedder(ENCODER, "mean").embed(LINES)
    np.testing.assert_allclose([row["embedding"] for row in rows], expected, atol=1e-5)
