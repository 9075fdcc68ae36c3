"""A Ray cluster that stays on this machine."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def local_cluster(cpus: int) -> Iterator[None]:
    """Bound to loopback, with no dashboard and no usage statistics. Enter it before anything imports ray."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, this means loopback on Linux too
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # for this cluster alone, in place of a file at home
    import ray

    # Even without statistics, Ray asks the clouds' metadata addresses where it runs, unless its home folder has
    # a cluster's config. So Ray's own processes get such a home, and the workers get the real one back.
    workers = {"env_vars": {"HOME": str(Path.home())}}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
            context = ray.init("local", num_cpus=cpus, include_dashboard=False, runtime_env=workers)
        with context:
            yield
