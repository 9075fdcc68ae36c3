"""A short seeded run of each fuzzer, and the harness on faults that are planted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.harness import Case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness forks, and caps the address space")

# AddressSanitizer reserves terabytes of addresses.
CAP = ["--gigabytes", "0"] if "asan" in os.environ.get("LD_PRELOAD", "") else []

PLANTED = """
import os, signal, sys, time
from fuzz.harness import Case, Fuzzer, main

def check(case):
    if case.model == b"crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if case.model == b"hang":
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    if case.model in (b"hang", b"slow"):
        time.sleep(60)
    return {b"good": "fine"}[case.model]

models = [b"crash", b"good", b"hang", b"slow", b"raise", b"raise", b"good"]
sys.exit(main(Fuzzer(check, lambda seed: Case(models[seed[1] % 7], {})), ""))
"""


def run(faults, *arguments):
    command = [sys.executable, *map(str, arguments), "--faults", faults, *CAP]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    "fuzzer, cases, outcome", [("agreement", 100, "agreed"), ("mutated", 200, "ran"), ("loader", 300, "loaded")]
)
def test_no_fault_is_found(tmp_path, fuzzer, cases, outcome):
    if fuzzer == "loader":
        pytest.importorskip("atheris")
    done = run(tmp_path, "-m", f"fuzz.{fuzzer}", "--cases", cases, "--seconds", 250)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{cases} cases" in done.stdout and f"'{outcome}'" in done.stdout


def test_the_harness_goes_on_after_each_kind_of_fault_and_keeps_it(tmp_path):
    done = run(tmp_path, "-c", PLANTED, "--cases", 7, "--case-seconds", 0.3)
    assert done.returncode == 1 and "7 cases: {'fine': 2}\n5 faults" in done.stdout
    kept = sorted(tmp_path.iterdir())
    assert [Case.load(folder).model for folder in kept] == [b"crash", b"hang", b"slow", b"raise"]
    assert "1 faults: {'KeyError" in run(tmp_path / "again", "-c", PLANTED, "--replay", kept[-1]).stdout
