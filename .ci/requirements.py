"""Print the named groups of the project's requirements (build, run, test), less those the kernels' tests omit."""

import sys
import tomllib
from pathlib import Path

# pip evaluates markers for the host, so they would not keep NVRTC and atheris out of an installation for Arm.
OMITTED = ("kinference", "onnxruntime", "nvidia-", "atheris")

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
groups = {
    "build": settings["build-system"]["requires"],
    "run": settings["project"]["dependencies"],
    **settings["project"]["optional-dependencies"],
}
print(*(line for name in sys.argv[1:] for line in groups[name] if not line.startswith(OMITTED)), sep="\n")
