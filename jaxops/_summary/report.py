"""What a summary holds, and how it prints."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from jaxops._plan import arguments
from jaxops._summary.memory import LayerMemory, total_by_kind

COLUMNS = ("Output", "Params", "Field", "Step", "Offset", "Inference", "Training")
TERMINAL_COLUMNS = ("Output", "Params", "Field", "Step", "Training")  # for a width of 80
NOTE = """Weights and all activations add up to {} in inference. These sums assume
that no buffer is reused. For what XLA needs, call compiled_bytes(training=...)."""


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
    output_shape: tuple[int | None, ...]
    parameters: int
    receptive_field: ReceptiveField | None
    memory: LayerMemory
    path: str = ""  # in the model, such as "layer1.0.conv2"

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
    _shared: LayerMemory  # what belongs to no row, such as work between submodules
    _shared_parameters: int
    _compile: Callable[[bool], int] = dataclasses.field(compare=False)

    def by_kind(self, *, training: bool) -> dict[str, int]:
        """The total bytes of each kind of memory."""
        parts = [self._shared, *(layer.memory for layer in self.layers)]
        return total_by_kind(parts, training=training)

    @property
    def parameters(self) -> int:
        return self._shared_parameters + sum(layer.parameters for layer in self.layers)

    @property
    def inference_bytes(self) -> int:
        return sum(self.by_kind(training=False).values())

    @property
    def training_bytes(self) -> int:
        return sum(self.by_kind(training=True).values())

    def compiled_bytes(self, *, training: bool) -> int:
        """XLA's own figure for a step on the current backend, arguments and outputs included.

        It compiles the step. In training, an optimizer updates the parameters in place.
        """
        return self._compile(arguments.flag("training", training))

    def __repr__(self) -> str:
        text = self._printed(TERMINAL_COLUMNS, 80).export_text()
        return "\n".join(line.rstrip() for line in text.splitlines())

    def _repr_html_(self) -> str:
        console = self._printed(COLUMNS, 200)
        return console.export_html(inline_styles=True, code_format="<pre>{code}</pre>")

    def _printed(self, names: Sequence[str], width: int) -> Console:
        figures = [
            Column(n, justify="left" if n == "Output" else "right", no_wrap=True) for n in names
        ]
        table = Table(
            Column("Layer", overflow="fold"),
            *figures,
            box=box.SIMPLE_HEAD,
            padding=(0, 1, 0, 0),
            show_edge=False,
            pad_edge=False,
        )

        def add(label: str, *cells: str) -> None:
            by_name = dict(zip(COLUMNS, cells, strict=True))
            table.add_row(label, *(by_name[name] for name in names))

        group = ""
        for layer in self.layers:
            if group != (group := layer.path.rpartition(".")[0]) and group:
                table.add_row(group, style="italic")
            field = layer.receptive_field
            reach = ["unknown", "", ""] if field is None else map(_per_axis, field[1:])
            sizes = map(decimal, (layer.inference_bytes, layer.training_bytes))
            add(
                " " * bool(group) + layer.name,
                str(layer.output_shape),
                f"{layer.parameters:,}",
                *reach,
                *sizes,
            )
        if self._shared_parameters:
            add("Other", "", f"{self._shared_parameters:,}", *[""] * 5)
        inference, training = map(decimal, (self.inference_bytes, self.training_bytes))
        add("Total", "", f"{self.parameters:,}", "", "", "", inference, training)
        console = Console(file=io.StringIO(), record=True, width=width, force_jupyter=False)
        console.print(table)
        console.print(NOTE.format(inference), highlight=False)
        return console


def _per_axis(figures: tuple[float | None, ...]) -> str:
    if all(figure is None for figure in figures):
        return "-"
    return " x ".join("-" if figure is None else f"{figure:.10g}" for figure in figures)
