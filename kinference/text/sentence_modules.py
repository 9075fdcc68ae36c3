"""What a folder's sentence-transformers files ask for. Whatever is not implemented is refused."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from kinference.errors import ModelError, UnsupportedError
from kinference.loading.export_folder import ExportFolder
from kinference.loading.safetensors import read_floats
from kinference.text.pooling import POOLINGS, normalized

Layer = Callable[[np.ndarray], np.ndarray]  # on [texts, width]

_POOLING_FLAGS = dict(
    zip(
        ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"),
        POOLINGS,
    )
)
_ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
_ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}


@dataclass
class Modules:
    pooling: tuple[str, ...] = ()
    pools_prompt: bool = True
    layers: list[Layer] = field(default_factory=list)  # those after the pooling
    max_length: int | None = None
    lowercase: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    kept_dimensions: int | None = None


class _Config:
    """One JSON file. Each setting has to be taken before `finish`, unless it is empty or off."""

    def __init__(self, files: ExportFolder, name: str) -> None:
        self.label, self._left = f"{files.label}: {name}", files.settings(name) or {}

    def take(self, name: str, fits: Callable[[Any], Any] = lambda value: True, default: Any = None) -> Any:
        value = self._left.pop(name, None)
        if value is not None and not fits(value):
            raise self._refusal(name, value)
        return default if value is None else value

    def expect(self, **values: Any) -> None:
        for name, expected in values.items():
            self.take(name, [expected].__contains__)

    def finish(self) -> None:
        for name, value in self._left.items():
            if value:
                raise self._refusal(name, value)

    def _refusal(self, name: str, value: Any) -> UnsupportedError:
        return UnsupportedError(f"{self.label} sets {name} to {value!r}, which is not supported")


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def read_modules(files: ExportFolder) -> Modules:
    modules = Modules()
    _read_transformer(files, modules)
    _read_prompts(_Config(files, "config_sentence_transformers.json"), modules)
    for place, (kind, path) in enumerate(_listed(files)):
        config = _Config(files, str(path / "config.json")) if place else None
        if (place, kind) == (0, "Transformer"):
            if path.parts:
                raise UnsupportedError(f"{files.label}: its Transformer is in {str(path)!r}; move those files up")
        elif config and place == 1 and kind == "Pooling":
            _read_pooling(config, modules)
        elif config and place > 1 and kind in ("Dense", "Normalize"):
            config.expect(module_input_name="sentence_embedding", module_output_name="sentence_embedding")
            modules.layers.append(_dense(files, path, config) if kind == "Dense" else normalized)
            config.finish()
        else:
            raise UnsupportedError(
                f"{files.label}: module {place} in modules.json is {kind}, which is not supported; "
                "the modules must be Transformer, Pooling, and then any of Dense and Normalize"
            )
    return modules


def _listed(files: ExportFolder) -> list[tuple[str, PurePosixPath]]:
    """The class and the folder of each module."""
    listed = []
    try:
        for module in json.loads(files.text("modules.json") or "[]"):
            kind, path = module["type"], PurePosixPath(module["path"])
            if path.is_absolute() or ".." in path.parts:
                raise ModelError(f"{files.label}: modules.json names the path {str(path)!r}, outside the folder")
            listed.append((kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ModelError(f"{files.label}: modules.json is not a list of modules with a type and a path") from None
    return listed


def _read_transformer(files: ExportFolder, modules: Modules) -> None:
    names = [f"sentence_{architecture}_config.json" for architecture in _ARCHITECTURES]
    config = _Config(files, next(filter(files.file, names), names[0]) if files.file("modules.json") else names[0])
    modules.max_length = config.take("max_seq_length", _is_count)
    modules.lowercase = config.take("do_lower_case", _is_flag, False)
    config.expect(transformer_task="feature-extraction", modality_config=_PLAIN_TEXT)
    config.expect(module_output_name="token_embeddings")
    config.take("unpad_inputs")  # says how to compute, not what
    config.finish()


def _read_prompts(config: _Config, modules: Modules) -> None:
    prompts = config.take("prompts", lambda x: isinstance(x, dict) and all(type(p) is str for p in x.values()), {})
    default = config.take("default_prompt_name", lambda name: isinstance(name, str) and name in prompts)
    modules.prompts, modules.default_prompt = prompts, prompts.get(default, "")
    modules.kept_dimensions = config.take("truncate_dim", _is_count)
    config.expect(model_type="SentenceTransformer")
    for name in ("__version__", "similarity_fn_name"):  # these do not change a vector
        config.take(name)
    config.finish()


def _read_pooling(config: _Config, modules: Modules) -> None:
    widths = [config.take(name, _is_count) for name in ("word_embedding_dimension", "embedding_dimension")]
    if not any(widths):
        raise ModelError(f"{config.label} is missing, or gives no dimension")
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.take(f"pooling_mode_{flag}", _is_flag)]
    modules.pooling = modes_of(config.take("pooling_mode", modes_of, flagged or "mean"))
    modules.pools_prompt = config.take("include_prompt", _is_flag, True)
    config.finish()


def modes_of(pooling: Any) -> tuple[str, ...]:
    """Empty unless this is the name of a pooling, or a list of them."""
    modes = tuple(pooling) if isinstance(pooling, list | tuple) else (pooling,)
    return modes if all(isinstance(mode, str) and mode in POOLINGS for mode in modes) else ()


def _dense(files: ExportFolder, path: PurePosixPath, config: _Config) -> Layer:
    shape = config.take("out_features", _is_count), config.take("in_features", _is_count)
    activation = _activation(config.take("activation_function", _activation, "torch.nn.Tanh"))
    has_bias = config.take("bias", _is_flag, True)
    if (file := files.file(str(path / "model.safetensors"))) is None:
        raise UnsupportedError(
            f"{files.label}: has no {path}/model.safetensors; save the model again with sentence-transformers"
        )
    tensors = read_floats(file)
    weight = tensors.get("linear.weight")
    bias = tensors.get("linear.bias") if has_bias else np.float32(0)
    if weight is None or bias is None or weight.shape != shape or (has_bias and bias.shape != shape[:1]):
        raise ModelError(f"{config.label} does not describe the weights beside it")

    def dense(vectors: np.ndarray) -> np.ndarray:
        if vectors.shape[1] != shape[1]:
            raise ModelError(f"{config.label} takes {shape[1]} values, but is given {vectors.shape[1]}")
        assert activation is not None
        return activation(np.einsum("ti,oi->to", vectors, weight) + bias)  # BLAS would bring threads of its own

    return dense


def _activation(name: Any) -> Layer | None:
    is_torch = isinstance(name, str) and name.startswith("torch.nn.")
    return _ACTIVATIONS.get(name.rpartition(".")[2]) if is_torch else None
