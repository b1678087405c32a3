"""The build of the compiled kernels, whatever the user's flags and system are."""

import subprocess
import sys
from unittest import mock

import pytest

import hatch_build
from jaxops._kernels.methods.native import library


@pytest.mark.parametrize("flags", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_is_turned_off_again(flags, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", flags)
    with mock.patch("subprocess.run", side_effect=OSError) as run, pytest.raises(OSError):
        hatch_build.compile_one("baseline")
    command = run.call_args.args[0]
    options = command[: command.index("-isystem")]
    macros = subprocess.check_output([*options, "-dM", "-E", "-x", "c++", "-"], input="", text=True)
    assert "__FINITE_MATH_ONLY__ 0" in macros
    assert "__FAST_MATH__" not in macros
    assert "__ASSOCIATIVE_MATH__" not in macros


def test_windows_gets_pure_jax(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with mock.patch.object(hatch_build, "build") as build:
        hatch_build.NativeKernels.initialize(mock.Mock(), "standard", {})
    assert not build.called
    assert not library.is_loaded.__wrapped__()
