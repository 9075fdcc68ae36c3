"""The check that CI runs on real models, here with the tiny exports as its zoo."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("tolerance", "status", "verdict"), [("1e-5", 0, "ok"), ("-1", 1, "FAILED")])
def test_each_feed_gets_a_verdict(exports, tolerance, status, verdict):
    done = subprocess.run(
        [sys.executable, "-m", "bench.agreement", "bert", "gpt2", "--tokens=20", f"--tolerance={tolerance}"],
        cwd=exports.parents[1],
        env={**os.environ, "KINFERENCE_ZOO": str(exports)},
        capture_output=True,
        text=True,
    )
    assert [line.split()[-2] for line in done.stdout.splitlines()] == [verdict] * 7, done.stderr
    assert done.returncode == status
