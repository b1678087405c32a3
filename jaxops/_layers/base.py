"""A layer is stated once, as a plain configuration: its options, its call and its shapes."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from jaxops._ops import cells, operands
from jaxops._plan import arguments, regions
from jaxops._plan.arguments import OutputShape, ShapeLike
from jaxops._plan.config import Config

# The options that do not size the output. Each means the same in every layer that has it.
PARSERS: dict[str, Any] = {
    **cells.STATIC,
    **dict.fromkeys(("learn_p", "aligned", "indices_are_sorted"), arguments.flag),
    "empty": arguments.number,
    "eps": lambda _, value: arguments.epsilon(value),
    "p": lambda name, value: operands.as_tuples(name, value, arguments.exponent),
    "value": lambda name, value: operands.as_tuples(
        name, value, lambda v: arguments.number(name, v)
    ),
    "spatial_scale": lambda _, value: regions.spatial_scale(value),
    "reduction": lambda _, value: cells.reduction_name(value),
}


@dataclass
class LayerConfig(Config):
    def check(self) -> None:
        """Refuse bad options. Flax compares and hashes them, so lists and arrays become tuples."""
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                parse = PARSERS.get(field.name, arguments.plain)
                self._store(**{field.name: parse(field.name, value)})
        self._parsed()

    def _parsed(self) -> Any:
        """The options that size the output."""
        raise NotImplementedError

    def _keywords(self) -> dict[str, Any]:
        """The options, which have the names of the function's arguments."""
        return dict(vars(self))


class OfOneShape(LayerConfig):
    def output_shape(self, input_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return self._parsed().plan(arguments.shape(input_shape, "input_shape")).output_shape
