from unittest import mock

import jax
import pytest
from hypothesis import settings
from jax._src import compiler

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def unoptimised():
    """LLVM's passes take a third of a test's time, and a test of logic has no need of them."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def compiled_plainly(unoptimised):
    """Before JAX 0.12.1, half of the time that is then left goes on optimising each loop in MLIR.

    XLA's older code generator does without that, after the same simplifying and fusing. It can take
    minutes over a long chain of selections, so it is only for tests whose programs are fixed.
    """
    usual = compiler.get_compile_options
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 12, 1) else {}

    def options(*arguments, env_options_overrides=None, **others):
        overrides = older | dict(env_options_overrides or {})
        return usual(*arguments, env_options_overrides=overrides, **others)

    with mock.patch.object(compiler, "get_compile_options", options):
        yield
