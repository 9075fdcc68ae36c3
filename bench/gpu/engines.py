"""Who runs beside the CUDA backend, and how each is opened. All take and give NumPy arrays."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

import kinference as ki
from bench.contenders import Contender
from bench.engines import OURS, Arrays, Predict, matmul_model, onnxruntime_options
from kinference.text import Generator
from kinference.text.profiling import profile

CPU, GPU = f"{OURS} cpu", f"{OURS} cuda"
EAGER, GRAPHS, ONNXRUNTIME, GENERATE = "torch eager", "torch graphs", "onnxruntime cuda", "transformers"
CUPY_CUBLAS, TORCH_CUBLAS = "cublas by cupy", "cublas by torch"

MATCHING_PRECISIONS = {"float32": "float32", "int16": "tf32"}  # ours, and the peers' that it faces
_PACKAGES = {
    EAGER: ["torch"],
    GRAPHS: ["torch"],
    TORCH_CUBLAS: ["torch"],
    GENERATE: ["torch", "transformers"],
    ONNXRUNTIME: ["onnxruntime"],
}


def why_absent(engine: str) -> str | None:
    for package in _PACKAGES.get(engine, ()):
        if find_spec(package) is None:
            return f"{package} is not installed"
    if engine == ONNXRUNTIME:
        import onnxruntime

        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            return "the installed onnxruntime has no CUDA provider"
    return None


def open_engine(name: Contender, folder: Path | None, search: dict[str, int] | None) -> Predict:
    """With `search`, a generation with those settings; else a model's pass; without a folder, a product."""
    engine, precision = name.engine, name.precision
    source = matmul_model() if folder is None else str(folder / "model.onnx")
    if engine in (CPU, GPU):
        device = "cpu" if engine == CPU else "cuda"
        if search:
            return Generating(Generator(folder, device, precision), search)
        model = ki.load(source, device, precision)
        first = [model.outputs[0].name]
        return lambda feed: model.predict(feed, first)
    if engine == ONNXRUNTIME:
        return _open_onnxruntime(source, precision)
    if engine == CUPY_CUBLAS:
        import cupy

        return lambda feed: {"product": cupy.asnumpy(cupy.asarray(feed["a"]) @ cupy.asarray(feed["b"]))}
    from bench.gpu import pytorch

    if search:
        return pytorch.open_generate(folder, precision, search)
    return pytorch.open_pass(folder, precision, graphs=engine == GRAPHS)


class Generating:
    def __init__(self, generator: Generator, search: dict[str, int]) -> None:
        self._generator, self._search = generator, search

    def __call__(self, feed: Arrays) -> Arrays:
        results = self._generator.generate(feed["input_ids"].tolist(), reuse=False, **self._search)
        return {"tokens": np.array([result.tokens for result in results])}

    def stages(self, feed: Arrays) -> tuple[str, dict[str, float]]:
        """The profile as a table, and each stage's seconds."""
        taken = profile(lambda: self(feed), self._generator)
        reason = self._generator.model.fallback_reason
        note = f"\nThe model runs as exported: {reason}" if reason else ""
        return taken.table() + note, dict(taken.stages)


def _open_onnxruntime(source: str | bytes, precision: str) -> Predict:
    options = onnxruntime_options(0)
    import onnxruntime

    onnxruntime.preload_dlls()  # CUDA's libraries, where pip installed them
    provider = "CUDAExecutionProvider"
    session = onnxruntime.InferenceSession(source, options, [(provider, {"use_tf32": int(precision == "tf32")})])
    if provider not in session.get_providers():
        raise RuntimeError("its CUDA provider did not start")
    first = [session.get_outputs()[0].name]
    return lambda feed: dict(zip(first, session.run(first, feed)))
