"""A layer is stated once, as a plain configuration: its options, its call and its shapes."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

from jaxops._ops import cells
from jaxops._ops.checks import operands
from jaxops._plan import arguments, filters
from jaxops._plan.arguments import Config, OutputShape, ShapeLike
from jaxops._plan.layout import regions

# The options that do not size the output. Each means the same in every layer that has it.
PARSERS: dict[str, Any] = {
    **dict.fromkeys(("learn_p", "aligned", "indices_are_sorted", "reverse"), arguments.flag),
    "decay": lambda name, value: operands.as_tuples(name, value, arguments.number),
    "value": lambda name, value: operands.as_tuples(name, value, arguments.number),
    "footprint": lambda name, value: operands.as_tuples(
        name, operands.footprint(value), arguments.flag
    ),
    "tap_weights": lambda name, value: operands.as_tuples(name, value, arguments.number),
    "padding_mode": lambda _, value: filters.padding_mode(value, None),
    "spatial_scale": lambda _, value: regions.spatial_scale(value),
    "reduction": lambda _, value: cells.parse_reduction(value),
}


@dataclass
class LayerConfig(Config):
    function: ClassVar[Any]  # which the layer calls, and whose arguments it has

    def check(self) -> None:
        """Refuse bad options. Flax compares and hashes them, so lists and arrays become tuples."""
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                self._store(**{field.name: self._checked(field.name, value)})
        self._parsed()

    def _checked(self, name: str, value: Any) -> Any:
        return PARSERS.get(name, arguments.static)(name, value)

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
