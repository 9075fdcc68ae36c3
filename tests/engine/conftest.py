import numpy as np
import pytest
import threadpoolctl


@pytest.fixture(autouse=True, scope="module")
def single_threaded_blas():
    """NumPy's spinning workers would take the cores from the kernels' own."""
    with threadpoolctl.threadpool_limits(1, "blas"):
        yield


@pytest.fixture(params=["cpu", "numpy"])
def device(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
