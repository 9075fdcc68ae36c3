"""Import the packages named as arguments in that order, and check that their OpenMP runtimes get along."""

import importlib
import multiprocessing
import os
import sys
from pathlib import Path

order = sys.argv[1:]
for package in order:
    # kinference loads its OpenMP runtime with the first model for the CPU.
    importlib.import_module("kinference.cpu.machine" if package == "kinference" else package)

import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402

import kinference as ki  # noqa: E402
from kinference.cli.feeds import complete_feed  # noqa: E402

FEATURES = np.random.default_rng(0).standard_normal((4096, 64), np.float32)


def use_torch():
    import torch

    np.testing.assert_allclose(torch.from_numpy(FEATURES).exp().numpy(), np.exp(FEATURES), rtol=1e-5)


def use_sklearn():
    from sklearn.cluster import KMeans

    assert len(set(KMeans(4, n_init=1, max_iter=5).fit_predict(FEATURES))) == 4


def use_kinference():
    np.testing.assert_equal(model.predict(feed), alone)


def thread_count():
    return len(os.listdir("/proc/self/task"))


runtimes = [Path(info["filepath"]) for info in threadpoolctl.threadpool_info() if info["user_api"] == "openmp"]
assert any(path.parent.name == "kinference.libs" for path in runtimes), runtimes

with threadpoolctl.threadpool_limits(1):
    before = thread_count()
    model = ki.load(Path(__file__).parents[1] / "tests/fixtures/bert")
    feed = complete_feed(model.inputs, {"input_ids": np.arange(64 * 19).reshape(64, 19) % 38})
    alone = model.predict(feed)
    assert model.threads == 1 and thread_count() == before, "the limit was not kept"
assert model.threads > 1, "this check needs two CPUs"
use_kinference()
assert thread_count() > before, "no worker was started"

for package in order * 3:
    {"torch": use_torch, "sklearn": use_sklearn, "kinference": use_kinference}[package]()

# The workers must be ended in the runtime that owns them, or the child waits for them for ever.
child = multiprocessing.get_context("fork").Process(target=use_kinference, daemon=True)
child.start()
child.join(30)
assert child.exitcode == 0, "a forked child failed or hung"
print(f"{', '.join(order)}: passed, with {len(runtimes)} OpenMP runtimes loaded")
