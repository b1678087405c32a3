"""The public surface, and the rules on what may import what."""

import ast
import inspect
import pathlib
import subprocess
import sys

import catalogue
import pytest

import jaxops
import jaxops.compat
import jaxops.linen
import jaxops.nnx

MODULES = [jaxops, jaxops.nnx, jaxops.linen]
MODULES += [getattr(jaxops.compat, name) for name in jaxops.compat.__all__]
PACKAGE = pathlib.Path(jaxops.__file__).parent


def test_the_catalogue_has_every_op_and_layer():
    assert sorted(catalogue.OPS) == catalogue.NAMES
    layers = sorted(entry.layer for entry in catalogue.OPS.values())
    assert jaxops.nnx.__all__ == jaxops.linen.__all__ == [*layers, "summary"]
    shapes = {entry.shape_function.__name__ for entry in catalogue.OPS.values()}
    assert shapes == set(jaxops.__all__) - set(catalogue.NAMES)


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_an_example(module):
    assert [name for name in module.__all__ if ">>>" not in getattr(module, name).__doc__] == []


@pytest.mark.parametrize("module", [jaxops.nnx, jaxops.linen])
@pytest.mark.parametrize("name", catalogue.NAMES)
def test_layers_take_the_options_of_their_functions(name, module):
    def defaults(parameters, others):
        return {key: p.default for key, p in parameters.items() if key not in others}

    constructor = getattr(module, catalogue.OPS[name].layer).__init__
    expected = defaults(catalogue.parameters(name), ("x", "values", "indices", "mask"))
    expected |= {"output_size": None} if name == "max_unpool" else {}
    parameters = inspect.signature(constructor).parameters
    assert defaults(parameters, ("self", "parent", "name", "learn_p")) == expected


def test_importing_starts_no_backend_and_no_flax():
    script = (
        "import sys, jax, jaxops, jaxops.compat\n"
        "jaxops.pool_shape((1, 4, 1), 2)\n"
        "assert 'flax' not in sys.modules\n"
        "jax.config.update('jax_num_cpu_devices', 3)  # refused once a backend runs"
    )
    subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, check=True)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (f"{alias.name}." for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}." for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("", ("jax._src.", "flax.core.")),
        ("_plan", ("jax.", "numpy.", "jaxops._kernels.", "jaxops._ops.")),
        ("_kernels", ("flax.", "jaxops._ops.")),
        ("_layers", ("flax.", "jaxops._kernels.")),
        ("compat", ("flax.", "jaxops._kernels.")),
    ],
)
def test_calls_travel_one_way(folder, forbidden):
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    assert [(f.name, n) for f in files for n in imports(f) if n.startswith(forbidden)] == []
