"""Execution providers as kinference's devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from kinference.compat.onnxruntime.errors import refusal
from kinference.engine import engine_for
from kinference.errors import KInferenceError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None

# These tune the memory and the choice of kernels in onnxruntime's own provider.
_CUDA_TUNING = {
    "arena_extend_strategy",
    "cudnn_conv1d_pad_to_nc1d",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
    "gpu_mem_limit",
    "prefer_nhwc",
}


def get_all_providers() -> list[str]:
    return [CPU, CUDA]


def get_available_providers() -> list[str]:
    """The CPU comes first, so a library that passes this whole list on stays on the CPU."""
    return [CPU, CUDA] if _has_gpu() else [CPU]


def get_device() -> str:
    return "GPU" if _has_gpu() else "CPU"


def _has_gpu() -> bool:
    try:
        engine_for("cuda")
    except KInferenceError:
        return False
    return True


def choose(providers: Providers, provider_options: ProviderOptions) -> tuple[str, dict[str, dict[str, str]]]:
    """The device of the first provider that is available, and the providers in use with their options."""
    for name, options in _paired(providers, provider_options):
        if name == CPU:  # onnxruntime reads none of its options either
            break
        if name == CUDA and _has_gpu():
            if unknown := sorted(options.keys() - _CUDA_TUNING - {"device_id"}):
                raise refusal(f"the option {unknown[0]} of {CUDA}")
            options.setdefault("device_id", "0")
            return f"cuda:{options['device_id']}", {CUDA: options, CPU: {}}
        available = ", ".join(get_available_providers())
        warnings.warn(f"{name} is not available and is skipped; kinference has {available}", stacklevel=3)
    return "cpu", {CPU: {}}


def _paired(providers: Providers, provider_options: ProviderOptions) -> list[tuple[str, dict[str, str]]]:
    entries: list[Any] = [providers] if isinstance(providers, str) else list(providers or ())
    if entries and provider_options:
        if isinstance(provider_options, Mapping) or len(provider_options) != len(entries):
            raise ValueError("provider_options must be a list with one dict for each of the providers")
        entries = list(zip(entries, provider_options))
    pairs = []
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as options):
                pairs.append((name, {str(key): str(value) for key, value in options.items()}))
            case (str(name), None):
                pairs.append((name, {}))
            case _:
                raise ValueError(f"a provider is a name, with or without a dict of options, not {entry!r}")
    return pairs
