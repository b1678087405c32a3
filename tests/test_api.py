"""The public surface, and the rules on what may import what."""

import ast
import importlib.metadata
import inspect
import pathlib
import pydoc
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
    shapes = {entry.kind.infer.__name__ for entry in catalogue.OPS.values() if entry.kind.infer}
    assert sorted([*catalogue.NAMES, *shapes, "pool_mask", "portable"]) == jaxops.__all__
    layers = sorted({entry.layer for entry in catalogue.OPS.values()} - {None})
    assert jaxops.nnx.__all__ == jaxops.linen.__all__ == [*layers, "summary"]


def test_the_version_is_that_of_the_distribution():
    assert jaxops.__version__ == importlib.metadata.version("jaxops")


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_an_example(module):
    assert [name for name in module.__all__ if ">>>" not in getattr(module, name).__doc__] == []


@pytest.mark.parametrize("module", [jaxops.nnx, jaxops.linen])
@pytest.mark.parametrize(
    "name", [name for name, e in catalogue.OPS.items() if e.layer not in (None, "SegmentPool")]
)
def test_layers_show_the_options_of_their_functions(name, module):
    def defaults(parameters, others):
        return {key: p.default for key, p in parameters.items() if key not in others}

    layer, arrays = getattr(module, catalogue.OPS[name].layer), ("x", "values", "indices", "boxes")
    expected = defaults(catalogue.parameters(name), (*arrays, "mask", "weights"))
    expected |= {"output_size": None} if name == "max_unpool" else {}
    parameters = inspect.signature(layer.__init__).parameters
    assert defaults(parameters, ("self", "parent", "name", "learn_p")) == expected
    assert all(f"{key}: " in pydoc.render_doc(layer) for key in expected)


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
        ("_ops", ("flax.", "jaxops._layers.")),
        ("_layers", ("jaxops._kernels.",)),
        ("compat", ("flax.", "jaxops._kernels.")),
    ],
)
def test_calls_travel_one_way(folder, forbidden):
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    assert [(f.name, n) for f in files for n in imports(f) if n.startswith(forbidden)] == []


@pytest.mark.parametrize("module", [jaxops.nnx, jaxops.linen])
def test_the_type_stubs_have_every_layer(module):
    stub = ast.parse(pathlib.Path(module.__file__).with_suffix(".pyi").read_text())
    classes = {node.name for node in stub.body if isinstance(node, ast.ClassDef)}
    assert set(module.__all__) - classes == {"summary"}
