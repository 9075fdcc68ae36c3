"""Scripts in a fresh interpreter, for what is decided at import or could hang."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kinference


def run_python(script, *arguments, **variables):
    """What the script prints. It sees no setting of OpenMP or kinference other than `variables`."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("OMP_", "KINFERENCE_"))}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**inherited, "PYTHONPATH": str(Path(kinference.__file__).parents[1]), **variables},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
