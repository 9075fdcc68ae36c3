"""The default number of threads and the choice of instruction set."""

import math
import os

import pytest
import threadpoolctl
from engine.models import dense
from engine.processes import run_python

import kinference as ki
from kinference.cpu import machine

linux = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    "membership, files, quota",
    [
        ("", {}, math.inf),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/pod/box\n", {"pod/cpu.max": "200000 100000\n", "pod/box/cpu.max": "max 100000\n"}, 2),
        ("0::/pod/box\n", {"pod/cpu.max": "400000 100000\n", "pod/box/cpu.max": "25000 50000\n"}, 0.5),
        ("0::/pod/box\n", {"other/cpu.max": "100000 100000\n"}, math.inf),
        ("0::/a:b\n", {"a:b/cpu.max": "300000 100000\n"}, 3),
        ("4:cpu,cpuacct:/box\n", version_1("cpu/box", -1), math.inf),
        ("5:cpuset:/\n4:cpu,cpuacct:/box\n0::/\n", version_1("cpu/box", 300000), 3),
        ("4:cpu,cpuacct:/docker/unseen\n", version_1("cpu", 200000), 2),
        ("4:cpu,cpuacct:/\n", version_1("cpu,cpuacct", 200000), 2),
    ],
)
def test_the_quota_is_the_tightest_of_the_group_and_its_ancestors(tmp_path, membership, files, quota):
    files = {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cgroup_quota(tmp_path) == quota


@pytest.mark.parametrize(
    "quota, threads, reason", [(math.inf, 8, "run on 8"), (16, 8, "run on 8"), (2.5, 2, "2.5"), (0.2, 1, "0.2")]
)
def test_the_lower_of_affinity_and_quota_decides(monkeypatch, quota, threads, reason):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(machine, "cgroup_quota", lambda: quota)
    for variable in ("OMP_PROC_BIND", "OMP_PLACES"):
        monkeypatch.delenv(variable, raising=False)
    choice = machine._usable_cpus()
    assert choice.value == threads and reason in choice.reason


def test_threadpoolctl_limits_a_loaded_model(rng):
    model = ki.load(dense(rng)[0])
    default = model.threads
    with threadpoolctl.threadpool_limits(1):
        assert model.threads == 1
    assert model.threads == default


COUNTING = """
    import os, sys
    if sys.argv[3] == "pinned":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import numpy as np
    import kinference as ki

    before, allowed = set(os.listdir("/proc/self/task")), os.sched_getaffinity(0)
    model = ki.load(sys.argv[1], threads=int(sys.argv[2]) or None)
    model.predict({"x": np.ones((512, 256))})
    started = set(os.listdir("/proc/self/task")) - before
    print(model.threads, len(started), all(os.sched_getaffinity(int(task)) == allowed for task in {0, *started}))
"""


@linux
@pytest.mark.parametrize(
    "threads, affinity, variables, expected",
    [
        (1, "free", {}, 1),
        (0, "pinned", {}, 1),
        (64, "pinned", {}, 1),
        (0, "free", {"OMP_NUM_THREADS": "1"}, 1),
        (2, "free", {"OMP_NUM_THREADS": "1"}, machine.team(2)),
    ],
)
def test_no_more_threads_start_than_reported_and_none_is_pinned(
    rng, tmp_path, threads, affinity, variables, expected
):
    (tmp_path / "model.onnx").write_bytes(dense(rng)[0].SerializeToString())
    assert run_python(COUNTING, tmp_path, threads, affinity, **variables) == f"{expected} {expected - 1} True"


def test_the_fastest_instruction_set_unless_one_is_forced(monkeypatch):
    monkeypatch.delenv("KINFERENCE_ISA", raising=False)
    assert machine.instruction_set().value == machine.supported_instruction_sets()[-1]
    monkeypatch.setenv("KINFERENCE_ISA", " Generic")
    assert machine.instruction_set().value == "generic"
    monkeypatch.setenv("KINFERENCE_ISA", "mmx")
    with pytest.raises(ki.UnsupportedError, match=r"'mmx'.*generic"):
        machine.instruction_set()


def test_the_numpy_device_loads_no_compiled_code(rng, tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense(rng)[0].SerializeToString())
    script = """
        import sys
        import kinference as ki
        ki.load(sys.argv[1], "numpy").predict({"x": [[0] * 256]})
        print([name for name in sys.modules if name.startswith(("kinference.cpu", "onnxruntime"))])
    """
    assert run_python(script, tmp_path) == "[]"
