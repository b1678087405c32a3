"""`ZeroPaddingLayer`, with its input types, preprocessor and memory report."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from jax import Array
from jax.typing import ArrayLike, DTypeLike

import jaxops
from jaxops._ops.checks import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Config, ShapeLike
from jaxops._plan.errors import BadValue, show
from jaxops._summary.memory import LayerMemory
from jaxops.compat._errors import refusing

IMAGE_KINDS = ("convolutional", "convolutional_flat")


@dataclasses.dataclass(frozen=True)
class InputType:
    """The kind and size of one example. Make it with one of the four class methods.

    Examples:
        >>> from jaxops.compat.dl4j import InputType
        >>> InputType.convolutional(28, 28, 1).height
        28
    """

    kind: str
    height: int | None = None
    width: int | None = None
    channels: int | None = None
    size: int | None = None
    length: int | None = None

    @classmethod
    @refusing
    def _of(cls, kind: str, **sizes: Any) -> "InputType":
        return cls(kind, **{name: arguments.integer(name, size, 1) for name, size in sizes.items()})

    @classmethod
    def convolutional(cls, height: int, width: int, channels: int) -> "InputType":
        """An image."""
        return cls._of("convolutional", height=height, width=width, channels=channels)

    @classmethod
    def convolutional_flat(cls, height: int, width: int, channels: int) -> "InputType":
        """An image as one row of `channels * height * width` numbers."""
        return cls._of("convolutional_flat", height=height, width=width, channels=channels)

    @classmethod
    def feed_forward(cls, size: int) -> "InputType":
        """A vector."""
        return cls._of("feed_forward", size=size)

    @classmethod
    def recurrent(cls, size: int, length: int | None = None) -> "InputType":
        """A sequence of vectors."""
        return cls._of("recurrent", size=size, **({} if length is None else {"length": length}))

    def _image_shape(self) -> tuple[Any, Any, Any]:
        return self.channels, self.height, self.width


@dataclasses.dataclass(frozen=True)
class RowsToImages:
    """Turns rows of channel-major pixels into images."""

    image_shape: tuple[int, int, int]
    data_format: str

    @refusing
    def __call__(self, x: ArrayLike) -> Array:
        x, width = operands.array("x", x), math.prod(self.image_shape)
        if x.ndim != 2 or x.shape[1] != width:
            raise BadValue(
                f"input shape {x.shape} does not hold images of (channels, height, width) = "
                f"{self.image_shape}; pass (batch, {width})"
            )
        images = x.reshape(x.shape[0], *self.image_shape)
        return images if self.data_format == "NCHW" else images.transpose(0, 2, 3, 1)


@dataclasses.dataclass(frozen=True)
class MemoryReport:
    """A layer's memory, from its input and output elements per example."""

    input_elements: int
    output_elements: int

    @refusing
    def by_kind(
        self, batch_size: int, *, training: bool, dtype: DTypeLike = "float32"
    ) -> dict[str, int]:
        """The bytes of each kind of memory."""
        unit = (
            arguments.integer("batch_size", batch_size, 0) * operands.numeric_dtype(dtype).itemsize
        )
        memory = LayerMemory(inputs=unit * self.input_elements, outputs=unit * self.output_elements)
        return memory.by_kind(training=arguments.flag("training", training))

    def total_bytes(self, batch_size: int, *, training: bool, dtype: DTypeLike = "float32") -> int:
        """The bytes of all kinds together."""
        return sum(self.by_kind(batch_size, training=training, dtype=dtype).values())


@dataclasses.dataclass(frozen=True, init=False)
class ZeroPaddingLayer(Config):
    """Zeros around a batch of images.

    Args:
        *amounts: 1, 2 or 4 ints, loose or as one sequence: all sides; top and bottom, then left
            and right; or top, bottom, left, right. The attribute `padding` holds the four.
        padding: The same, by keyword.
        data_format: `"NCHW"` or `"NHWC"`.
        name: The layer's name, for errors.

    Examples:
        >>> from jaxops.compat.dl4j import InputType, ZeroPaddingLayer
        >>> layer = ZeroPaddingLayer(1, 2)
        >>> layer(jnp.ones((8, 3, 28, 28))).shape
        (8, 3, 30, 32)
        >>> report = layer.get_memory_report(InputType.convolutional(28, 28, 3))
        >>> report.total_bytes(8, training=False)
        92160
    """

    padding: tuple[int, int, int, int]
    data_format: str
    name: str | None

    @refusing
    def __init__(
        self,
        *amounts: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        if amounts and padding is not None:
            raise BadValue("padding is given by position and by keyword; give it once")
        given = arguments.static("padding", amounts if padding is None else [padding])
        given = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
        if len(given) not in (1, 2, 4):
            raise BadValue(f"{show('padding', given)} has {len(given)} values; give 1, 2 or 4")
        sides = [arguments.integer("padding", amount, 0) for amount in given]
        self._store(
            padding=tuple(amount for amount in sides for _ in range(4 // len(sides))),
            data_format=arguments.choice("data_format", data_format, ("NCHW", "NHWC")),
            name=name,
        )

    def _geometry(self, shape: Sequence[Any]) -> dict[str, Any]:
        if len(shape) != 4:
            raise BadValue(f"input shape {shape} has rank {len(shape)}; use {self.data_format}")
        axes = (2, 3) if self.data_format == "NCHW" else (1, 2)
        return {"padding": (self.padding[:2], self.padding[2:]), "axes": axes}

    @refusing
    def __call__(self, x: ArrayLike) -> Array:
        x = operands.array("x", x)
        return jaxops.pad(x, **self._geometry(x.shape))

    @refusing
    def output_shape(self, shape: ShapeLike) -> tuple[int | None, ...]:
        """The shape that a call gives. `shape` includes the batch axis, and may hold `None`."""
        return jaxops.pad_shape(shape, **self._geometry(arguments.shape(shape)))

    def _check_type(self, input_type: Any, kinds: Sequence[str] = ()) -> None:
        if not isinstance(input_type, InputType) or (kinds and input_type.kind not in kinds):
            found = getattr(input_type, "kind", input_type)
            raise BadValue(
                f"{show('input_type', found)} does not suit the layer with name={self.name!r}; "
                "use InputType.convolutional or InputType.convolutional_flat"
            )

    @refusing
    def get_output_type(self, input_type: InputType) -> InputType:
        """The padded convolutional type, for either convolutional kind."""
        self._check_type(input_type, IMAGE_KINDS)
        channels, height, width = input_type._image_shape()
        top, bottom, left, right = self.padding
        return InputType.convolutional(top + height + bottom, left + width + right, channels)

    @refusing
    def get_preprocessor_for_input_type(self, input_type: InputType) -> RowsToImages | None:
        """For the flat kind, a callable that turns rows into this layer's images. Else `None`."""
        self._check_type(input_type)
        flat = input_type.kind == "convolutional_flat"
        return RowsToImages(input_type._image_shape(), self.data_format) if flat else None

    def get_memory_report(self, input_type: InputType) -> MemoryReport:
        """A report with `total_bytes(batch_size, *, training, dtype)` and `by_kind`, alike."""
        output_type = self.get_output_type(input_type)
        return MemoryReport(*(math.prod(t._image_shape()) for t in (input_type, output_type)))
