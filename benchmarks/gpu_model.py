"""A model of a compiled program's time on an H100. It finds gaps of several times, not tenths.

Each kernel takes a launch, plus the longer of moving its operands and results and of reading its
`reduce-window` taps. A loop's body counts once for each turn.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

LAUNCH_SECONDS, BYTES_PER_SECOND, TAPS_PER_SECOND = 3e-6, 3e12, 6e12
NOT_KERNELS = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")
COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")


class Instruction(NamedTuple):
    opcode: str
    shapes: list[tuple[int, int]]  # the elements of each result, and the bits of one
    operands: list[str]
    attributes: str

    @property
    def size(self) -> int:
        return sum(elements * bits // 8 for elements, bits in self.shapes)

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class Program:
    """The text of an optimised HLO module, for any platform."""

    def __init__(self, text: str) -> None:
        self.computations: dict[str, dict[str, Instruction]] = {}
        for entry, name, body in re.findall(
            r"^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S
        ):
            lines = re.findall(r"(%[\w.-]+) = (.*?) ([a-z-]+)\((.*?)\)(.*)", body)
            self.computations["entry" if entry else name] = {
                name: Instruction(opcode, _shapes(result), re.findall(r"%[\w.-]+", operands), rest)
                for name, result, opcode, operands, rest in lines
            }

    def kernels(self, name: str = "entry") -> Iterator[tuple[Instruction, int, int]]:
        """Each kernel, the bytes of its operands and results, and the times that it runs."""
        computation = self.computations[name]
        for step in computation.values():
            if step.opcode in ("while", "call", "conditional"):
                turns = int(step.attribute(r'known_trip_count":\{"n":"(\d+)') or 1)
                called = step.attribute(r"(?:body=|to_apply=|branch_computations=\{)([^=}]+)")
                for inner in re.findall(r"%[\w.-]+", called):
                    yield from ((k, size, n * turns) for k, size, n in self.kernels(inner))
            elif step.opcode not in NOT_KERNELS:
                yield step, step.size + sum(computation[used].size for used in step.operands), 1

    def taps(self, step: Instruction) -> int:
        if step.opcode == "reduce-window":
            window = step.attribute(r"size=([\dx]+)")
            return step.shapes[0][0] * math.prod(map(int, window.split("x")))
        fused = self.computations.get(step.attribute(r"calls=(%[\w.-]+)"), {})
        return sum(map(self.taps, fused.values()))

    def traffic(self) -> int:
        return sum(size * turns for _, size, turns in self.kernels())

    def received(self) -> int:
        """The bytes that collectives bring to one device."""
        return sum(
            k.size * turns
            for k, _, turns in self.kernels()
            if k.opcode.removesuffix("-done") in (*COLLECTIVES, "async")
        )

    def seconds(self) -> float:
        return sum(
            turns * (LAUNCH_SECONDS + max(size / BYTES_PER_SECOND, self.taps(k) / TAPS_PER_SECOND))
            for k, size, turns in self.kernels()
        )


def _shapes(result: str) -> list[tuple[int, int]]:
    return [
        (math.prod(map(int, filter(None, lengths.split(",")))), int(bits or 8))
        for bits, lengths in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", result)
    ]
