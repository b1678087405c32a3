"""What a summary holds, and how it prints."""

import dataclasses
import io
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from jaxops._plan.memory import LayerMemory, total_by_kind


class ReceptiveField(NamedTuple):
    """How much of the input one output sees. Each field has an entry per input axis in `axes`.

    `step` is the distance between the fields of neighbouring outputs, and `offset` the centre
    of the first. Both are `None` along an axis that the output no longer has.
    """

    axes: tuple[int, ...]
    size: tuple[int, ...]
    step: tuple[int | None, ...]
    offset: tuple[float | None, ...]


@dataclasses.dataclass(frozen=True)
class LayerSummary:
    """One row. `receptive_field` is `None` where it cannot be known."""

    name: str
    output_shape: tuple[int, ...]
    parameters: int
    receptive_field: ReceptiveField | None
    memory: LayerMemory

    @property
    def inference_bytes(self) -> int:
        return sum(self.memory.by_kind(training=False).values())

    @property
    def training_bytes(self) -> int:
        return sum(self.memory.by_kind(training=True).values())


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """A model's layers and its total memory. It prints as a table."""

    layers: tuple[LayerSummary, ...]
    _shared: LayerMemory  # optimizer state that belongs to no layer, such as a step count

    def by_kind(self, *, training: bool) -> dict[str, int]:
        """The total bytes of each kind of memory."""
        parts = [self._shared, *(layer.memory for layer in self.layers)]
        return total_by_kind(parts, training=training)

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def inference_bytes(self) -> int:
        return sum(self.by_kind(training=False).values())

    @property
    def training_bytes(self) -> int:
        return sum(self.by_kind(training=True).values())

    def __repr__(self) -> str:
        return self._printed().export_text().rstrip()

    def _repr_html_(self) -> str:
        return self._printed().export_html(inline_styles=True, code_format="<pre>{code}</pre>")

    def _printed(self) -> Console:
        figures = ("Params", "Field", "Step", "Offset", "Inference", "Training")
        columns = [Column(name, justify="right") for name in figures]
        table = Table(
            "Layer", "Output", *columns, box=box.MARKDOWN, show_edge=False, pad_edge=False
        )
        for layer in self.layers:
            field = layer.receptive_field
            reach = ["unknown", "", ""] if field is None else map(_per_axis, field[1:])
            sizes = map(decimal, (layer.inference_bytes, layer.training_bytes))
            table.add_row(
                layer.name, str(layer.output_shape), f"{layer.parameters:,}", *reach, *sizes
            )
        totals = map(decimal, (self.inference_bytes, self.training_bytes))
        table.add_row("Total", "", f"{self.parameters:,}", "", "", "", *totals)
        console = Console(file=io.StringIO(), record=True, width=200, force_jupyter=False)
        console.print(table)
        return console


def _per_axis(figures: tuple[float | None, ...]) -> str:
    if all(figure is None for figure in figures):
        return "-"
    return " x ".join("-" if figure is None else f"{figure:.10g}" for figure in figures)
