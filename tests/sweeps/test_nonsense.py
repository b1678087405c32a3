"""Every argument of every function, given what it was never meant to take."""

import inspect
import math
import re

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_values

import jaxops

pytestmark = pytest.mark.usefixtures("unoptimised")

NONSENSE = [
    *(
        None,
        True,
        "",
        "2",
        b"22",
        "SAME",
        "Edge",
        {},
        {2},
        object(),
        2j,
        2.0,
        0.5,
        math.nan,
        math.inf,
    ),
    *(
        0,
        1,
        2,
        -1,
        -7,
        10**9,
        2**31 - 1,
        2**31,
        10**18,
        -(10**18),
        10**400,
        np.int8(2),
        np.float32(2),
    ),
    *((), [2], (2, 1), (1, 1), (None, 2), (2, 0), (2, 10**18), ("a", 1), (1,) * 9, range(10**12)),
    *([(1, 2), (0, 1)], [(1, 2, 3)], [[(1,)]], [(0, 10**18), (0, 0)], [[1], [1, 2]]),
    *(np.array([1, 2]), np.ones((2, 2)), np.ones((2, 5, 4), int), np.array(["a"]), jnp.array(2)),
]


@pytest.mark.parametrize("name", catalogue.RELEASED)
def test_nonsense_is_answered_rightly_or_refused_clearly(name):
    function, x = getattr(jaxops, name), catalogue.sample(shape=(2, 5, 4, 3))
    options = catalogue.options(name, x.shape)
    x = x.transpose(catalogue.OPS[name].layout)
    valid = inspect.signature(function).bind(x, **options)
    valid.apply_defaults()
    first, *keys = valid.arguments
    for junk in (None, "x", [[1], [1, 2]], object(), jax.random.key(0)):
        with pytest.raises((ValueError, TypeError), match=f"^{name}: {first}"):
            function(**valid.arguments | {first: junk})

    accepted = []
    for key in keys:
        for junk in NONSENSE:
            arguments = valid.arguments | {key: junk}
            try:
                jax.eval_shape(lambda arguments=arguments: function(**arguments))
            except (ValueError, TypeError) as error:
                assert re.fullmatch(rf"{name}: .*; .*", str(error), re.DOTALL), (key, junk)
            else:
                accepted.append(arguments)
    # Every refusal is checked. Compiling is slow, so a seeded sample of the answers is.
    for index in generate.generator(name).permutation(len(accepted))[: len(generate.seeds(2))]:
        result = jax.tree.leaves(function(**accepted[index]))[0]
        options = {k: v for k, v in accepted[index].items() if k not in (first, "return_indices")}
        assert_values(result, catalogue.expect(name, x, **options))


@pytest.mark.parametrize(
    "name",
    {
        e.kind.infer: name for name, e in catalogue.OPS.items() if e.kind.infer and ":" not in name
    }.values(),
)
def test_shape_functions_refuse_nonsense_clearly(name):
    infer = catalogue.OPS[name].kind.infer
    options = catalogue.shape_arguments(infer, catalogue.options(name))
    valid = inspect.signature(infer).bind(catalogue.SHAPE, **options)
    valid.apply_defaults()
    for key in valid.arguments:
        for junk in NONSENSE:
            try:
                shape = infer(**valid.arguments | {key: junk})
            except (ValueError, TypeError) as error:
                assert re.fullmatch(rf"{infer.__name__}: .*; .*", str(error), re.DOTALL), (
                    key,
                    junk,
                )
            else:
                assert all(size is None or (type(size) is int and size >= 0) for size in shape)
