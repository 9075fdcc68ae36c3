"""Builds the Cython modules, and the block kernels once for each instruction set of the target CPU."""

import os
import platform
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]

# Table name: (header in csrc/simd, compiler flags). csrc/dispatch.c says which of them a CPU can run.
X86 = {
    "avx2": ("avx2", AVX2),
    "avx2_vnni": ("avx2", [*AVX2, "-mavxvnni"]),
    "avx512": ("avx512", AVX512),
    "avx512_vnni": ("avx512", [*AVX512, "-mavx512vnni"]),
}
NEON = ["-fno-schedule-insns"]  # GCC would load a whole step's operands first, and spill sums to make room
ARM = {"neon": ("neon", NEON), "neon_dot": ("neon", [*NEON, "-march=armv8.2-a+dotprod"])}
PLATFORM = sysconfig.get_platform()
if PLATFORM.endswith("universal2"):  # the kernels' flags suit only one of a universal Python's two CPUs
    PLATFORM = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
INSTRUCTION_SETS = {
    "generic": ("generic", []),
    **(X86 if PLATFORM.endswith(("x86_64", "amd64")) else ARM if PLATFORM.endswith(("aarch64", "arm64")) else {}),
}

# No contraction: a result must not depend on where the compiler chose to fuse a multiply with an add.
# No strict aliasing: words of integers are moved as floats.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-wrapv", "-fno-strict-aliasing"]
FLAGS += ["-fstrict-overflow"]  # as with -fno-wrapv, Python's own flags say otherwise
if sys.platform == "win32":
    # Microsoft's compiler has no vector extensions, so Clang takes its place and keeps its linker.
    CLANG_CL = shutil.which("clang-cl") or shutil.which(
        "clang-cl", path=os.path.expandvars("%ProgramFiles%/LLVM/bin")
    )
    LINK_FLAGS = []
    OPENMP, LINK_OPENMP = ["-fopenmp"], [f"/LIBPATH:{Path(CLANG_CL or '').parent.parent / 'lib'}", "libomp.lib"]
elif sys.platform == "darwin":
    FLAGS += ["-fvisibility=hidden"]
    LINK_FLAGS = ["-Wl,-dead_strip"]
    OPENMP, LINK_OPENMP = ["-Xpreprocessor", "-fopenmp"], ["-lomp"]  # Apple's driver refuses a plain -fopenmp
else:
    FLAGS += ["-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"]
    LINK_FLAGS = ["-Wl,--gc-sections"]
    OPENMP = LINK_OPENMP = ["-fopenmp"]
KERNEL_LEVEL = "-O2"  # the kernels unroll their own loops, so -O3 would only multiply their size
MACROS = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")]

# Set by .ci/sanitize to "all", or to the one instruction set that is to be built.
if SANITIZED := os.environ.get("KINFERENCE_SANITIZE"):
    FLAGS += ["-O0", "-g1", "-fsanitize=address,undefined", "-DKI_SANITIZED"]
    FLAGS += ["-fno-sanitize-address-use-after-scope", "-fno-sanitize=pointer-overflow,null,object-size"]  # slow
    LINK_FLAGS += ["-fsanitize=address,undefined"]
    KERNEL_LEVEL = "-O1"
    if SANITIZED != "all":
        sole = SANITIZED.replace("-", "_")
        INSTRUCTION_SETS = {sole: INSTRUCTION_SETS[sole]}
        MACROS += [("KI_SOLE_NAME", f'"{SANITIZED}"'), ("KI_SOLE_TABLE", f"ki_{sole}")]

C_FILES = glob("csrc/**/*.[ch]", recursive=True)
RUNTIME = "kinference.cpu.runtime"
CYTHON_SUPPORT = "kinference._cython"  # one copy of the code that Cython would put in every module
ON_EVERY_CALL = ["kinference/execution/loop.py", "kinference/feed.py"]  # plain Python, faster when compiled


def spelled(*flags: str) -> list[str]:
    """GCC's flags, as this platform's compiler takes them."""
    return [f"/clang:{flag}" if sys.platform == "win32" else flag for flag in flags]


class BuildWithKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        if sys.platform == "win32":
            self.use_clang_cl()
        system = self.compiler.compile(["csrc/system.c"], self.build_temp, extra_postargs=spelled(*FLAGS))
        with ThreadPoolExecutor(self.parallel) as pool:
            kernels = list(pool.map(self.compile_kernels, INSTRUCTION_SETS))
        for extension in self.extensions:
            extension.extra_objects = system + kernels if extension.name == RUNTIME else system
        super().build_extensions()

    def use_clang_cl(self) -> None:
        if CLANG_CL is None:
            raise PlatformError(
                "Building kinference on Windows needs clang-cl: install LLVM and put it on the PATH"
            )
        self.compiler.initialize()
        self.compiler.cc = CLANG_CL
        self.compiler.compile_options = ["/nologo", "/O2", "/DNDEBUG", "/MD"]

    def compile_kernels(self, name: str) -> str:
        header, flags = INSTRUCTION_SETS[name]
        folder = os.path.join(self.build_temp, name)
        (built,) = self.compiler.object_filenames(["csrc/kernels.c"], output_dir=folder)
        if os.path.exists(built) and os.path.getmtime(built) > max(map(os.path.getmtime, [*C_FILES, __file__])):
            return built
        self.compiler.compile(
            ["csrc/kernels.c"],
            output_dir=folder,
            macros=[("KI_TABLE", f"ki_{name}"), ("KI_SIMD", f'"simd/{header}.h"')],
            extra_postargs=spelled(*FLAGS, KERNEL_LEVEL, *flags),
        )
        return built


def cython_module(source: str) -> Extension:
    name = ".".join(Path(source).with_suffix("").parts)
    openmp, link_openmp = (OPENMP, LINK_OPENMP) if name == RUNTIME else ([], [])
    return Extension(
        name,
        [source, "csrc/dispatch.c"] if name == RUNTIME else [source],
        include_dirs=["csrc", numpy.get_include()],
        depends=C_FILES if name == RUNTIME else ["csrc/kernels.h", "csrc/system.c", "csrc/system.h"],
        define_macros=MACROS,
        extra_compile_args=spelled(*FLAGS, *openmp),
        extra_link_args=[*LINK_FLAGS, *link_openmp],
    )


SOURCES = [*sorted(glob("kinference/**/*.pyx", recursive=True)), *ON_EVERY_CALL]
support = Extension(CYTHON_SUPPORT, [], extra_compile_args=spelled(*FLAGS), extra_link_args=LINK_FLAGS)
setup(
    cmdclass={"build_ext": BuildWithKernels},
    ext_modules=cythonize(
        [*map(cython_module, SOURCES), support],
        shared_utility_qualified_name=CYTHON_SUPPORT,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
)
