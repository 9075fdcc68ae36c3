"""A model's peak memory, measured in a new process: a used one keeps what earlier models have freed."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from typing import Any

import kinference as ki
from kinference.cpu.runtime import peak_resident_bytes


def peak_memory(source: str, feed: dict[str, Any], outputs: list[str] | None, **load_arguments: Any) -> int | None:
    """The most resident bytes of a process that loads the model and runs it once, or None if it fails."""
    # The child imports from where this process does, and not from the working directory besides.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    job = pickle.dumps((source, feed, outputs, load_arguments))
    child = subprocess.run([sys.executable, "-m", __name__], input=job, capture_output=True, env=environment)
    return None if child.returncode else int(child.stdout.split()[-1])


def _main() -> None:
    source, feed, outputs, load_arguments = pickle.load(sys.stdin.buffer)
    ki.load(source, **load_arguments).predict(feed, outputs=outputs)
    print(peak_resident_bytes())


if __name__ == "__main__":
    _main()
