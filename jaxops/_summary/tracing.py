"""Reading the calls of a model, and what each stores and sees, from its marked program."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from jaxops._kernels.core.workarounds import CPU_NEEDS_FENCE
from jaxops._kernels.routines import primitive
from jaxops._kernels.routines.dispatch import observer
from jaxops._summary import reach
from jaxops._summary.marks import Entry, Exit, Path, Reading, mark_op, mark_p
from jaxops._summary.network import Network
from jaxops._summary.reach import Reaches

CALLS: tuple[str, ...] = ("jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call")
CALLS += ("checkpoint", "remat2", "call_hi_primitive")  # the last, under JAX's coming defaults
# Primitives that give each of their operands back.
PASSED_ON = ("optimization_barrier", "device_put")
# Primitives whose results XLA stores. The last is the CPU's barrier.
STORED: tuple[str, ...] = ("conv_general_dilated", "dot_general", "reduce_window_sum")
STORED += ("while" if CPU_NEEDS_FENCE else "optimization_barrier",)
# Primitives that read a stored result into a further step.
FUSED = ("gather", "slice", "pad", "reduce", "reduce_sum")


@dataclasses.dataclass
class Call:
    """One call of a module. Its bytes are its own, without those of its children."""

    path: Path
    name: str
    children: list["Call"] = dataclasses.field(default_factory=list)
    output_shape: tuple[int, ...] = ()
    reaches: Reaches = ()
    inputs: int = 0
    outputs: int = 0
    stored: list[int] = dataclasses.field(default_factory=list)  # by step, ending in the output
    scratch: int = 0
    cache: int = 0

    def subtree(self) -> Iterator["Call"]:
        yield self
        for child in self.children:
            yield from child.subtree()


def size_in_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def trace(network: Network) -> tuple[Call, tuple[int, ...]]:
    """The model's own call, and the shape of the image that its receptive fields refer to."""

    def forward(arrays: Any, parameters: Any, state: Any) -> Any:
        with observer(mark_op):
            return network.apply(parameters, state, arrays, marked=True)[0]

    def with_residuals(arrays: Any, parameters: Any, state: Any) -> Any:
        return jax.vjp(functools.partial(forward, state=state), arrays, parameters)

    arguments = network.inputs.arrays, network.parameters, network.state
    jaxpr, image = jax.make_jaxpr(forward)(*arguments).jaxpr, network.inputs.arrays[0].shape
    reader = _Reader(image, set(jaxpr.invars))
    reader.read(jaxpr, [reach.identity(len(image))] + [()] * (len(jaxpr.invars) - 1))
    (root,) = reader.open[0].children
    _count_residuals(root, jax.make_jaxpr(with_residuals)(*arguments).jaxpr)
    return root, reader.image


def _inner_programs(holder: Any) -> list[Any]:
    """The jaxprs in the parameters of an equation, or of the high-level primitive that it calls."""
    found = []
    for parameter in holder.params.values():
        for value in parameter if type(parameter) in (tuple, list) else [parameter]:
            value = getattr(value, "jaxpr", value)
            if hasattr(value, "eqns"):
                found.append(getattr(value, "jaxpr", value))
            elif isinstance(getattr(value, "params", None), dict):
                found += _inner_programs(value)
    return found


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal)))


def _gradient_bytes(variables: Sequence[Any]) -> int:
    return size_in_bytes([v.aval for v in variables if jnp.issubdtype(v.aval.dtype, jnp.inexact)])


class _Reader:
    def __init__(self, image: tuple[int, ...], counted: set[Any]) -> None:
        self.image, self.counted = image, counted
        self.open = [Call(("",), "")]
        self.may_be_flat = len(image) == 2
        self.fixed: set[Any] = set()  # what depends on no input and no weight

    def read(self, jaxpr: Any, inputs: Sequence[Reaches]) -> list[Reaches]:
        found: dict[Any, Reaches] = dict(zip(jaxpr.invars, inputs, strict=True))

        def lookup(atoms: Sequence[Any]) -> list[Reaches]:
            return [() if isinstance(atom, Literal) else found.get(atom, ()) for atom in atoms]

        self.counted |= set(jaxpr.invars)
        self.fixed |= set(jaxpr.constvars)
        for equation in jaxpr.eqns:
            operands, mark = lookup(equation.invars), equation.params.get("mark")
            if equation.primitive is not mark_p:
                found.update(zip(equation.outvars, self._results(equation, operands), strict=True))
            elif isinstance(mark, Reading):
                shape, results = equation.invars[0].aval.shape, equation.invars[mark.inputs :]
                seen = reach.viewed(mark, shape, reach.joined(shape, operands[: mark.inputs]))
                found.update(dict.fromkeys(_variables(results), seen))
            elif isinstance(mark, Entry):
                self._enter(mark, _variables(equation.invars))
            else:
                self._exit(equation.invars, operands)
        return lookup(jaxpr.outvars)

    def _enter(self, entry: Entry, inputs: list[Any]) -> None:
        parent, call = self.open[-1], Call(*entry, inputs=_gradient_bytes(inputs))
        if entry.path == parent.path:  # a method that calls the one it overrides
            self.open.append(parent)
            return
        made = [v for v in inputs if v not in self.counted]  # by the parent, between submodules
        parent.outputs += size_in_bytes([v.aval for v in made])
        self.counted.update(made)
        parent.children.append(call)
        self.open.append(call)

    def _exit(self, results: Sequence[Any], reaches: list[Reaches]) -> None:
        call = self.open.pop()
        if call is self.open[-1] or not results:
            return
        made = [v for v in _variables(results) if not call.children or v not in self.counted]
        call.output_shape, call.reaches = results[0].aval.shape, reaches[0]
        call.outputs += size_in_bytes([v.aval for v in made])
        self.counted.update(made)
        if call.children:  # their inputs are counted, and what it makes between them has gradients
            call.inputs = call.outputs

    def _results(self, equation: Any, operands: list[Reaches]) -> list[Reaches]:
        name, inner = equation.primitive.name, _inner_programs(equation)
        self._count_stored(equation)
        is_fixed = [isinstance(v, Literal) or v in self.fixed for v in equation.invars]
        self.fixed.update(equation.outvars if all(is_fixed) else ())
        if name == "dot_general" and any(is_fixed):
            operands = reach.uncontracted(equation, operands)
        is_pad = name == "jit" and equation.params["name"] == "_pad"
        if is_pad and (padded := reach.padded(inner[0], operands[0])):
            return [padded]
        if name in CALLS and inner and len(inner[0].invars) == len(operands):
            self.fixed -= set(inner[0].invars)
            self.fixed.update(itertools.compress(inner[0].invars, is_fixed))
            results = self.read(inner[0], operands)
            pairs = zip(equation.outvars, inner[0].outvars, strict=True)
            self.counted.update(v for v, own in pairs if set(_variables([own])) & self.counted)
            return results
        if name in PASSED_ON:
            return operands
        if name == "scan":
            return self._scanned(equation, inner[0], operands)
        for program in inner:  # for the calls that it holds
            self.read(program, [reach.unknown(operands)] * len(program.invars))
        if self._unflattens(equation, operands):
            self.image = equation.outvars[0].aval.shape
            return [reach.identity(len(self.image))]
        return [reach.through(equation, operands)] * len(equation.outvars)

    def _unflattens(self, equation: Any, operands: list[Reaches]) -> bool:
        """Whether this turns a flat input, which nothing has yet pooled, into images."""
        if not self.may_be_flat or equation.primitive.name not in ("reshape", "transpose"):
            return False
        old, new = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
        if operands[0] != reach.identity(len(old)) or old != self.image or len(new) < 4:
            return False
        if equation.primitive.name == "reshape":
            return len(old) == 2 and new[0] == old[0]
        return equation.params["permutation"][0] == 0

    def _scanned(self, equation: Any, body: Any, operands: list[Reaches]) -> list[Reaches]:
        """A stack of layers: the carry goes through the body once for each."""

        def unsliced(outer: Sequence[Any], inner: Sequence[Any]) -> int:
            return sum(a.aval.shape == b.aval.shape for a, b in zip(outer, inner, strict=True))

        carried = unsliced(equation.outvars, body.outvars)
        stop = unsliced(equation.invars, body.invars)
        lost, known = reach.unknown(operands), list(operands[:stop])
        sliced = [lost if reaches else () for reaches in operands[stop:]]
        for _ in range(equation.params["length"] - 1):
            carry = _Reader(self.image, set()).read(body, known + sliced)[:carried]
            if carry == known[stop - carried :]:
                break
            known[stop - carried :] = carry
        results = self.read(body, known + sliced)
        return results[:carried] + [lost] * (len(results) - carried)

    def _count_stored(self, equation: Any) -> None:
        call = self.open[-1]
        call.stored += _stored_bytes(equation)
        if equation.primitive.name == "conv_general_dilated":
            # For the kernel's gradient, XLA lays out the input and the cotangent anew.
            both = size_in_bytes([equation.invars[0].aval, equation.outvars[0].aval])
            call.scratch = max(call.scratch, both)


def _stored_bytes(equation: Any) -> Iterator[int]:
    if equation.primitive is primitive.routine_p:
        on_cpu = functools.partial(primitive.lowered, "cpu", **equation.params)
        specs = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
        for step in _flattened(jax.make_jaxpr(on_cpu)(*specs).jaxpr):
            yield from _stored_bytes(step)
    elif equation.primitive.name in STORED:
        yield size_in_bytes([v.aval for v in equation.outvars])
    elif equation.primitive.name in FUSED:
        yield 0


def _flattened(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        is_call = equation.primitive.name in (*CALLS, "cond")  # a fence takes its first branch
        yield from _flattened(_inner_programs(equation)[0]) if is_call else [equation]


def _count_residuals(root: Call, jaxpr: Any) -> None:
    """What the backward pass keeps, beyond the inputs, weights and outputs that are counted."""
    marks = [
        e for e in jaxpr.eqns if e.primitive is mark_p and not isinstance(e.params["mark"], Reading)
    ]
    kept = set(_variables(jaxpr.outvars)) - {v for e in marks for v in _variables(e.invars)}
    varying, waiting, open_calls = set(jaxpr.invars), list(root.subtree()), [root]
    for equation in jaxpr.eqns:
        mark = equation.params["mark"] if equation.primitive is mark_p else None
        if isinstance(mark, Entry):
            found = next((i for i, call in enumerate(waiting) if call.path == mark.path), None)
            repeats = found is None or mark.path == open_calls[-1].path
            open_calls.append(open_calls[-1] if found is None or repeats else waiting.pop(found))
        elif isinstance(mark, Exit):
            open_calls.pop()
        elif varying.intersection(_variables(equation.invars)):  # constants cost no memory
            varying.update(equation.outvars)
            arrays = [v.aval for v in equation.outvars if v in kept and v.aval.shape]
            open_calls[-1].cache += size_in_bytes(arrays)
