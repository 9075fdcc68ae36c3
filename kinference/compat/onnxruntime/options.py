"""SessionOptions and RunOptions. A setting is honoured, or cannot change a result, or is refused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from kinference.compat.onnxruntime.errors import Fail, refusal
from kinference.options import checked_precision, checked_threads

default_precision = "float32"  # set by `install`

_PRECISION = "kinference.precision"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"

# These tune onnxruntime's threads, memory and rewrites.
_SESSION_TUNING = {
    "optimization.disable_specified_optimizers",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.intra_op_thread_affinities",
    "session.qdqisint8allowed",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.use_ort_model_bytes_directly",
    "session.x64quantprecision",
}
_RUN_TUNING = {"disable_synchronize_execution_providers", "gpu_graph_id", "memory.enable_memory_arena_shrinkage"}
_ONLY_DEFAULT = {
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.load_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refused(what: str, advice: str = "") -> Callable[..., NoReturn]:
    def method(*arguments: Any, **keywords: Any) -> NoReturn:
        raise refusal(what, advice)

    return method


@dataclass(slots=True, eq=False)
class _Options:
    """Slots make a misspelt setting an error, as it is in onnxruntime."""

    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _sizes: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key == _PRECISION:
            checked_precision(value)
        elif key != _DATA_FOLDER and key not in _SESSION_TUNING and _ONLY_DEFAULT.get(key) != value:
            raise refusal(f"the session entry {key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = int(size)

    add_free_dimension_override_by_denotation = _refused("overriding a dimension by denotation", "use its name")
    add_initializer = _refused("add_initializer")
    add_external_initializers = _refused("add_external_initializers")
    add_external_initializers_from_files_in_memory = _refused("external initializers in memory")
    register_custom_ops_library = _refused("libraries of custom operators", "use kinference.operator")

    def _check(self) -> None:
        if self.enable_profiling:
            raise refusal("enable_profiling", "use session.model.profile(feed)")
        if self.optimized_model_filepath:
            raise refusal("optimized_model_filepath")

    @property
    def _precision(self) -> str:
        return self._entries.get(_PRECISION, default_precision)

    @property
    def _threads(self) -> int | None:
        return checked_threads(None if self.intra_op_num_threads <= 0 else self.intra_op_num_threads)

    @property
    def _data_folder(self) -> str | None:
        return self._entries.get(_DATA_FOLDER)


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    terminate: bool = False
    only_execute_path_to_fetches: bool = False  # which every run does

    def add_run_config_entry(self, key: str, value: str) -> None:
        if key not in _RUN_TUNING:
            raise refusal(f"the run entry {key}={value}")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    add_active_adapter = _refused("LoRA adapters")

    def _check(self) -> None:
        if self.terminate:
            raise Fail("the run's terminate flag is set")
