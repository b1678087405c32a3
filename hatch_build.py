"""Builds the compiled CPU kernels, once for each instruction set. Without them, jaxops still works.

`CXX` and `CXXFLAGS` choose the compiler and add flags. `python hatch_build.py` builds in place,
for the instruction sets that it is given, or else for all.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).parent / "jaxops/_kernels/methods/native"
FLAGS = "-std=c++17 -O3 -shared -pthread -fPIC -fvisibility=hidden -Wall -Wextra"
# By default, GCC keeps a struct of several vectors in memory and not in registers, which makes a
# walk three times slower. Clang needs no such option, and is told not to warn of it.
FLAGS += " --param sra-max-scalarization-size-Ospeed=4096 -Wno-unused-command-line-argument"
# These follow the user's flags. Fast math assumes that there is no NaN, and reorders sums. Without
# contraction, each step is rounded as it is written, whatever the instruction set.
# A square root vectorises only if it need not set errno.
EXACT_MATH = "-fno-fast-math -fno-unsafe-math-optimizations -ffp-contract=off -fno-math-errno"
BUILDS = {"baseline": ""}
if platform.machine().lower() in ("x86_64", "amd64"):
    # Without the width and the tuning, GCC copies a vector in pieces, and loading it whole again
    # then stalls. The tuning adds no instructions that the processor might lack.
    BITS = "-mbmi -mbmi2 -mlzcnt"  # a processor that has the second has all three
    BUILDS["avx2"] = f"{BITS} -mavx2 -mprefer-vector-width=256 -mtune=skylake-avx512"
    BUILDS["avx512"] = (
        f"{BITS} -mavx512f -mavx512dq -mavx512vl -mavx512bw -mprefer-vector-width=512"
    )


def compile_one(name: str) -> Path:
    library, headers = NATIVE / f"{name}.so", distribution("jaxlib").locate_file("jaxlib/include")
    theirs = os.getenv("CXXFLAGS", "").replace("-Ofast", "-O3")
    command = f"{os.getenv('CXX', 'c++')} {FLAGS} {BUILDS[name]} {theirs} {EXACT_MATH}"
    unfinished = library.with_suffix(f".{os.getpid()}.so")  # a running program may load the other
    paths = ["-isystem", headers, NATIVE / "src/handler.cc", "-o", unfinished]
    subprocess.run([*shlex.split(command), *map(str, paths)], check=True)
    return unfinished.replace(library)


def build(names: Iterable[str] = BUILDS) -> list[Path]:
    with ThreadPoolExecutor() as compilers:
        return list(compilers.map(compile_one, names))


def is_up_to_date() -> bool:
    edited = max(source.stat().st_mtime for source in NATIVE.glob("src/*"))
    libraries = [NATIVE / f"{name}.so" for name in BUILDS]
    return all(library.exists() and library.stat().st_mtime > edited for library in libraries)


class NativeKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.getenv("JAXOPS_NATIVE") == "0" or sys.platform == "win32":
            return
        if version == "editable" and is_up_to_date():
            return
        try:
            libraries = build()
        except (OSError, ImportError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"jaxops is built without its compiled kernels: {error}")
            return
        build_data["artifacts"] += [
            f"/{path.relative_to(self.root).as_posix()}" for path in libraries
        ]
        # The libraries use no Python API, so one wheel serves every version of Python.
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}


if __name__ == "__main__":
    build(sys.argv[1:] or BUILDS)
