"""The public surface, and the rules on what may import what."""

import ast
import importlib.metadata
import inspect
import pathlib
import pydoc
import re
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
LEVELS = ("core", "statistics", "methods", "routines", "groups", "reductions", "layout")
PACKAGE = pathlib.Path(jaxops.__file__).parent


def test_the_catalogue_has_every_op_and_layer():
    shapes = {entry.kind.infer.__name__ for entry in catalogue.OPS.values() if entry.kind.infer}
    general = [kind.general for kind in catalogue.GEOMETRIES]
    others = ["Groups", "has_native_kernels", "pool_lengths", "pool_mask", "portable"]
    assert sorted([*catalogue.RELEASED, *general, *shapes, *others]) == jaxops.__all__
    layers = sorted({entry.layer for entry in catalogue.OPS.values()} - {None})
    assert jaxops.nnx.__all__ == jaxops.linen.__all__ == [*layers, "summary"]


def test_the_version_is_that_of_the_distribution():
    assert jaxops.__version__ == importlib.metadata.version("jaxops")


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_an_example(module):
    assert [name for name in module.__all__ if ">>>" not in getattr(module, name).__doc__] == []


@pytest.mark.parametrize("module", [jaxops.nnx, jaxops.linen])
@pytest.mark.parametrize(
    "name", [n for n in catalogue.RELEASED if catalogue.OPS[n].layer not in (None, "SegmentPool")]
)
def test_layers_show_the_options_of_their_functions(name, module):
    def defaults(parameters, others):
        return {key: p.default for key, p in parameters.items() if key not in others}

    layer, arrays = getattr(module, catalogue.OPS[name].layer), ("x", "values", "indices", "boxes")
    expected = defaults(
        inspect.signature(getattr(jaxops, name)).parameters, (*arrays, "mask", "weights")
    )
    expected |= {"output_size": None} if name == "max_unpool" else {}
    parameters = inspect.signature(layer).parameters
    assert defaults(parameters, ("parent", "name", "learn_p")) == expected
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
        *(
            (
                f"_kernels/{level}",
                tuple(f"jaxops._kernels.{name}." for name in LEVELS[number + 1 :]),
            )
            for number, level in enumerate(LEVELS[:-1])
        ),
        ("_ops", ("flax.", "jaxops._layers.")),
        ("_layers", ("jaxops._kernels.",)),
        ("compat", ("flax.", "jaxops._kernels.")),
    ],
)
def test_calls_travel_one_way(folder, forbidden):
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    found = [(f.name, n) for f in files for n in imports(f) if n.startswith(forbidden)]
    assert set(found) <= {("onnx.py", "flax.linen.")}  # which it imports when it is called


@pytest.mark.parametrize("module", [jaxops.nnx, jaxops.linen])
def test_the_type_stubs_are_the_configurations_and_no_more(module):
    stub = ast.parse(pathlib.Path(module.__file__).with_suffix(".pyi").read_text())
    classes = {n.name: n for n in stub.body if isinstance(n, ast.ClassDef) and n.name[0] != "_"}
    assert [*classes, "summary"] == module.__all__
    for name, node in classes.items():
        config = getattr(module, name)._config_class
        generic = "[Indices]" * ("return_indices" in inspect.signature(config).parameters)
        assert ast.unparse(node.bases[0]) == f"{config.__module__.split('.')[-1]}.{name}{generic}"
        assert [ast.unparse(line) for line in node.body] in (["..."], ["p: nnx.Param[Array]"])


def test_an_nnx_layer_has_the_signature_of_its_call():
    assert list(inspect.signature(jaxops.nnx.AvgPool(2)).parameters) == ["x", "mask", "weights"]


def test_no_folder_is_crowded():
    folders = [path.parent for path in PACKAGE.rglob("__init__.py")]
    assert max(len(list(folder.glob("*.py*"))) for folder in folders) <= 16


def test_the_index_of_the_manual_lists_every_name():
    for page in ("functions.md", "reference.md"):
        words = set(
            re.findall(r"\w+", (pathlib.Path(__file__).parents[1] / "docs" / page).read_text())
        )
        assert {*jaxops.__all__, *jaxops.nnx.__all__} - words == set()
