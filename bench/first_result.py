"""The process that the startup suite times: import an engine, load a model, run it once.

    python -m bench.first_result ENGINE MODEL THREADS PRECISION FEED.npz

Prints its peak memory in bytes as soon as it has the result.
"""

import resource
import sys

import numpy as np

from bench.engines import open_model


def peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the parent's peak.
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM:"))


if __name__ == "__main__":
    engine, model, threads, precision, feed = sys.argv[1:]
    predict = open_model(engine, model, int(threads), precision)
    predict(dict(np.load(feed)))
    print(peak_bytes(), flush=True)
