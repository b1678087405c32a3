"""How a Flax class takes on a configuration.

The layer holds the options, as Flax wants. Each method makes a configuration of them and calls
that, so an option that is assigned later takes effect.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jaxops
from jaxops._layers import layout, pools
from jaxops._layers.base import LayerConfig
from jaxops._ops.checks import operands
from jaxops._ops.keywords import documented_arguments
from jaxops._plan.errors import BadType, misfit, public_method
from jaxops._plan.windows import Geometry

METHODS = ("__call__", "output_shape", "output_mask")
GEOMETRY = (*Geometry.__annotations__, "keepdims")

CONFIGS: dict[str, type[LayerConfig]] = {
    name: config
    for module in (pools, layout)
    for name, config in vars(module).items()
    if isinstance(config, type) and config.__module__ == module.__name__ and name[0] != "_"
}


def layers(base: type, module: str) -> dict[str, type]:
    """A subclass of `base` for each configuration, to be found in the public `module`."""

    def layer(name: str, config: Any) -> type:
        doc = str(inspect.getdoc(config)).replace("jaxops.nnx", module)
        summary, heading, examples = doc.partition("\n\nExamples:")
        doc = f"{summary}\n\nArgs:\n{_arguments(config).rstrip()}{heading}{examples}"
        if hasattr(config, "example"):
            arguments, shape, result = config.example
            first = "" if hasattr(config, "reduction") else '"logsumexp", '
            call = f"{module}.{name}({first}{arguments}).output_shape({shape})"
            doc += f"\n\nExamples:\n    >>> {call}\n    {result}\n"
        return type(base)(name, (base,), {"__module__": module, "__doc__": doc}, config=config)

    return {name: layer(name, CONFIGS[name]) for name in sorted(CONFIGS)}


def _arguments(config: Any) -> str:
    """The constructor's, as the functions document them."""
    pads = config.function.__name__.startswith("pad")
    shared = (jaxops.pad, jaxops.pad_to_multiple) if pads else (jaxops.pool,)
    entries = documented_arguments(*shared, config.function)
    entries["learn_p"] = "    learn_p: Keep `p` as a parameter, which starts at the value given.\n"
    return "".join(entries.get(field.name, "") for field in _in_order(config))


def adopt(layer: Any, config: type[LayerConfig]) -> None:
    """Give a class that is about to become a dataclass the fields and methods of `config`."""
    fields = _in_order(config)
    layer.__annotations__ = {field.name: field.type for field in fields}
    for field in fields:
        setattr(layer, field.name, dataclasses.field(default=field.default, kw_only=field.kw_only))
    for name in METHODS:
        if hasattr(config, name):
            setattr(layer, name, _delegating(getattr(config, name), layer))
    layer._config_class = staticmethod(config)


def _in_order(config: Any) -> list[Any]:
    """A call that gives keywords by position most likely means those of the geometry."""
    fields = dataclasses.fields(config)
    return sorted(fields, key=lambda f: (f.kw_only, f.kw_only and f.name not in GEOMETRY))


def _delegating(method: Callable[..., Any], layer: type) -> Callable[..., Any]:
    @functools.wraps(method)
    def delegate(self: Any, *args: Any, **kwargs: Any) -> Any:
        config = config_of(self)
        if method.__name__ == "__call__" and getattr(self, "learn_p", False):
            config._store(p=operands.learned_exponent(self._learned_exponent()))
        return method(config, *args, **kwargs)

    delegate.__qualname__ = f"{layer.__name__}.{method.__name__}"
    delegate.__module__ = layer.__module__
    return public_method(delegate)


def config_of(layer: Any) -> LayerConfig:
    fields = dataclasses.fields(layer._config_class)
    return layer._config_class(**{field.name: getattr(layer, field.name) for field in fields})


@public_method
def check_options(layer: Any) -> None:
    config = config_of(layer)
    config.check()
    for name, value in vars(config).items():
        setattr(layer, name, value)


def explain_misfits(layer: Any, has_own_tail: Callable[[Any], bool] = lambda _: False) -> None:
    """Make the constructor show how a call that does not fit is written.

    `has_own_tail` says whether a surplus positional argument is one that Flax itself takes.
    """
    init, own = layer.__init__, inspect.signature(layer._config_class).parameters
    signature = inspect.Signature([own[f.name] for f in _in_order(layer._config_class)])
    positional = sum(p.kind != p.KEYWORD_ONLY for p in signature.parameters.values())

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        if args[positional:] and not has_own_tail(args[positional]):
            raise BadType(misfit(type(self).__name__, signature, args, {}))
        init(self, *args, **kwargs)

    layer.__init__ = public_method(checked)
