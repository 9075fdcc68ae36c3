"""install(), each time in a fresh interpreter."""

import textwrap

import pytest
from engine.models import FIXTURES
from engine.processes import run_python

import kinference as ki
from kinference.compat import install

MODEL = FIXTURES / "minilm" / "model.onnx"

HIDE_THE_REAL_PACKAGE = """
import importlib.machinery, importlib.util, sys

class Hiding(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name == "onnxruntime" else super().find_spec(name, *arguments)

    @classmethod
    def find_distributions(cls, context):
        return iter(()) if context.name == "onnxruntime" else super().find_distributions(context)

sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
assert importlib.util.find_spec("onnxruntime") is None
"""

AS_A_LIBRARY = """
import importlib.metadata, importlib.util, sys, warnings
import kinference.compat
import kinference.compat.onnxruntime as drop_in

warnings.simplefilter("error")
kinference.compat.install(precision="int16")
assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnxruntime.capi")
assert importlib.util.find_spec("onnxruntime.quantization") is None

import onnxruntime
import onnxruntime.capi._pybind_state as C
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert onnxruntime is drop_in and InferenceSession is C.InferenceSession is drop_in.InferenceSession
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert tuple(map(int, onnxruntime.__version__.split("."))) >= (1, 23, 0)
assert importlib.metadata.version("numpy") == sys.modules["numpy"].__version__
try:
    InferenceSession("absent.onnx")
except NoSuchFile:
    first = InferenceSession(sys.argv[1])
kinference.compat.install()
print(first.model.engine.precision, InferenceSession(sys.argv[1]).model.engine.precision)
assert not any("site-packages/onnxruntime" in str(module) for module in sys.modules.values())
"""


@pytest.mark.parametrize("before", ["", HIDE_THE_REAL_PACKAGE], ids=["installed", "absent"])
def test_a_library_finds_the_drop_in_whether_or_not_onnxruntime_is_there(before):
    assert run_python(before + AS_A_LIBRARY, MODEL) == "int16 float32"


def test_installing_late_warns_and_leaves_the_real_sessions_working():
    script = """
        import sys, warnings
        import onnxruntime as real
        import kinference.compat

        with warnings.catch_warnings(record=True) as caught:
            kinference.compat.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail

        assert "imported before" in str(caught[0].message)
        assert len(real.InferenceSession(sys.argv[1]).get_inputs()) == 3
        print(onnxruntime.__name__, Fail.__module__.split(".")[0])
    """
    assert run_python(script, MODEL) == "kinference.compat.onnxruntime kinference"


def test_importing_the_drop_in_leaves_the_name_alone():
    script = "import sys, kinference.compat.onnxruntime; print({'onnxruntime', 'onnx'} & set(sys.modules))"
    assert run_python(script) == "set()"


def test_children_have_the_drop_in_when_the_script_installs_at_its_top(tmp_path):
    script = """
        import multiprocessing, sys
        import kinference.compat

        kinference.compat.install(precision="int8")
        import onnxruntime

        def precision(path):
            return onnxruntime.InferenceSession(path).model.engine.precision

        if __name__ == "__main__":
            for method in ("fork", "forkserver", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(precision, [sys.argv[2]]))
    """
    (file := tmp_path / "script.py").write_text(textwrap.dedent(script))
    as_main = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert run_python(as_main, file, MODEL).split() == ["int8"] * 3


def test_an_unknown_precision_installs_nothing():
    with pytest.raises(ki.InputError, match="int4"):
        install("int4")
    import onnxruntime

    assert onnxruntime.__name__ == "onnxruntime"
