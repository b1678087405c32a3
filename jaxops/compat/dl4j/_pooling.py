"""`Pooling2DConfig`, and its exported properties."""

import dataclasses
import enum
import math
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._ops.checks import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Config, ShapeLike
from jaxops._plan.errors import BadValue, show
from jaxops._plan.sizes import Shape, is_symbolic, known
from jaxops.compat._errors import refusing


class _Choice(enum.Enum):
    def __repr__(self) -> str:
        return str(self)  # which can be typed back in


class Pooling2DType(_Choice):
    """What a window computes: `MAX`, `AVG` or `PNORM`.

    Examples:
        >>> from jaxops.compat.dl4j import Pooling2DType
        >>> Pooling2DType["MAX"]
        Pooling2DType.MAX
    """

    MAX = "MAX"
    AVG = "AVG"
    PNORM = "PNORM"


class Divisor(_Choice):
    """What an average divides by: the real elements, or `kh * kw`.

    Examples:
        >>> from jaxops.compat.dl4j import Divisor
        >>> [divisor.name for divisor in Divisor]
        ['EXCLUDE_PADDING', 'INCLUDE_PADDING']
    """

    EXCLUDE_PADDING = "EXCLUDE_PADDING"
    INCLUDE_PADDING = "INCLUDE_PADDING"


def _from(least: int) -> Callable[[str, Any], int]:
    return lambda name, value: arguments.integer(name, value, least)


def _member_of(kind: type[enum.Enum]) -> Callable[[str, Any], enum.Enum]:
    def parse(name: str, value: Any) -> enum.Enum:
        text = value.name if isinstance(value, kind) else value
        return kind[arguments.choice(name, text, list(kind.__members__))]

    return parse


def _finite(name: str, value: Any) -> float:
    if not math.isfinite(number := arguments.real(name, value)):
        raise BadValue(f"{name}={number} is not finite; use a finite number")
    return number


# The stored format: each property in upstream's order, with its field and its parser.
PROPERTIES: dict[str, tuple[str, Callable[[str, Any], Any]]] = {
    "kH": ("kh", _from(1)),
    "kW": ("kw", _from(1)),
    "sH": ("sh", _from(1)),
    "sW": ("sw", _from(1)),
    "pH": ("ph", _from(0)),
    "pW": ("pw", _from(0)),
    "virtualHeight": ("virtual_height", _from(0)),
    "virtualWidth": ("virtual_width", _from(0)),
    "extra": ("extra", _finite),
    "type": ("type", _member_of(Pooling2DType)),
    "isSameMode": ("is_same_mode", arguments.flag),
    "dH": ("dh", _from(1)),
    "dW": ("dw", _from(1)),
    "isNHWC": ("is_nhwc", arguments.flag),
    "divisor": ("divisor", _member_of(Divisor)),
}


def _read_text(value: Any) -> Any:
    """A property as the bool, int or float that it spells, if any."""
    if isinstance(value, str):
        value = value.strip()
        try:
            value = float(value)
        except ValueError:
            return {"true": True, "false": False}.get(value.lower(), value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pooling2DConfig(Config):
    """ND4J's 2-D pooling over rank-4 input. Call it on an array.

    Args:
        kh: The window's height. `kw` is its width, and so on for each pair.
        sh: The stride.
        type: `MAX`, `AVG` or `PNORM`, as a `Pooling2DType` or its name.
        ph: The padding on both sides. Same mode ignores it.
        dh: The dilation.
        divisor: A `Divisor` or its name.
        extra: For `PNORM`, the exponent, which is cut to an integer.
        is_same_mode: Give `ceil(n / s)` outputs. Unlike jaxops' `"same"`, the padding may be
            negative, and then crops.
        is_nhwc: Channels last, not first.
        virtual_height: Stored and exported, with no effect, as upstream.

    Examples:
        >>> from jaxops.compat.dl4j import Pooling2DConfig
        >>> config = Pooling2DConfig(kh=3, kw=3, sh=2, sw=2, type="max", is_same_mode=True)
        >>> config.output_shape((None, 3, 9, 9))
        (None, 3, 5, 5)
        >>> Pooling2DConfig.from_properties(config.to_properties()) == config
        True
    """

    kh: int
    kw: int
    sh: int
    sw: int
    type: Pooling2DType | str
    ph: int = 0
    pw: int = 0
    dh: int = 1
    dw: int = 1
    divisor: Divisor | str = Divisor.EXCLUDE_PADDING
    extra: float = 0.0
    is_same_mode: bool = False
    is_nhwc: bool = False
    virtual_height: int = 0
    virtual_width: int = 0

    @refusing
    def __post_init__(self) -> None:
        self._store(
            **{name: parse(name, getattr(self, name)) for name, parse in PROPERTIES.values()}
        )
        if self.type is Pooling2DType.PNORM and self.extra < 1:
            raise BadValue(f"extra={self.extra} is the exponent of PNORM; use 1 or more")

    def to_properties(self) -> dict[str, Any]:
        """JSON-ready values under upstream's keys, and `divisor` last if it is not the default."""
        values = {key: getattr(self, name) for key, (name, _) in PROPERTIES.items()}
        if self.divisor is Divisor.EXCLUDE_PADDING:
            del values["divisor"]
        return {key: v.name if isinstance(v, enum.Enum) else v for key, v in values.items()}

    @classmethod
    @refusing
    def from_properties(cls, mapping: Mapping[str, Any]) -> "Pooling2DConfig":
        """Read `to_properties()` back. Numbers and booleans may be text."""
        if not isinstance(mapping, Mapping):
            raise BadValue(f"{show('mapping', mapping)} is not a mapping; pass a dict")
        keys = [arguments.choice("key", key, list(PROPERTIES)) for key in mapping]
        for key in PROPERTIES:
            if keys.count(key) > 1 or not (key in keys or key == "divisor"):
                raise BadValue(
                    f"property {key!r} is {'repeated' if key in keys else 'missing'}; give it once"
                )
        fields = {}
        for key, value in zip(keys, mapping.values(), strict=True):
            name, parse = PROPERTIES[key]
            fields[name] = parse(key, _read_text(value))
        return cls(**fields)

    def _translate(self, shape: Shape) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options of the crop and of the pool that together are this configuration."""
        if len(shape) != 4:
            layout = "NHWC" if self.is_nhwc else "NCHW"
            raise BadValue(f"input shape {shape} has rank {len(shape)}; use {layout}")
        axes, crops, pads = (1, 2) if self.is_nhwc else (2, 3), [], []
        for axis, side in zip(axes, "hw", strict=True):
            k, s, p, d = (getattr(self, letter + side) for letter in "kspd")
            length, extent, crop = shape[axis], d * (k - 1) + 1, 0
            if self.is_same_mode and is_symbolic(length) and s > extent + 1:
                raise BadValue(
                    f"is_same_mode with s{side}={s} beyond the window crops by an amount that "
                    f"depends on the length; fix axis {axis} of input shape {shape}"
                )
            if self.is_same_mode and known(length):
                # Where the core's "same" clamps its padding at 0, upstream starts further in.
                crop = max((length - 1) % s + 1 - extent, 0) // 2
            elif known(length) and length + 2 * p < extent:
                raise BadValue(
                    f"k{side}={k} with d{side}={d} is larger than input shape {shape} with "
                    f"p{side}={p}; use a smaller window or more padding"
                )
            crops.append((-crop, 0))
            pads.append(p)
        return {"padding": crops, "axes": axes}, {
            "window": (self.kh, self.kw),
            "strides": (self.sh, self.sw),
            "padding": "same" if self.is_same_mode else pads,
            "dilation": (self.dh, self.dw),
            "axes": axes,
        }

    @refusing
    def output_shape(self, shape: ShapeLike) -> tuple[int | None, ...]:
        """The shape that a call gives. `shape` includes the batch axis, and may hold `None`."""
        crop, pool = self._translate(arguments.shape(shape))
        return jaxops.pool_shape(jaxops.pad_shape(shape, **crop), **pool)

    @refusing
    def __call__(self, x: ArrayLike) -> Array:
        x = operands.array("x", x)
        crop, pool = self._translate(x.shape)
        if any(lo for lo, _ in crop["padding"]):
            x = jaxops.pad(x, **crop)
        if self.type is Pooling2DType.MAX:
            return jaxops.max_pool(x, **pool)
        if self.type is Pooling2DType.PNORM:
            return jaxops.lp_pool(x, p=int(self.extra), **pool)
        return jaxops.avg_pool(x, count_include_pad=self.divisor is Divisor.INCLUDE_PADDING, **pool)


def pooling2d(x: ArrayLike, config: Pooling2DConfig) -> Array:
    """Pool rank-4 `x` as `config` says, to the shape `config.output_shape(x.shape)`.

    Examples:
        >>> from jaxops.compat.dl4j import Pooling2DConfig, pooling2d
        >>> config = Pooling2DConfig(kh=2, kw=2, sh=2, sw=2, type="AVG")
        >>> pooling2d(jnp.arange(4.0).reshape(1, 1, 2, 2), config).item()
        1.5
    """
    if not isinstance(config, Pooling2DConfig):
        raise ValueError(
            f"pooling2d: {show('config', config)} is not a Pooling2DConfig; "
            "make one, with from_properties if it is a mapping"
        )
    return config(x)
