"""The memory model behind the summary and DL4J's memory report."""

import dataclasses
from collections.abc import Iterable


@dataclasses.dataclass(frozen=True)
class LayerMemory:
    """What one layer holds for one batch, in bytes."""

    inputs: int = 0
    outputs: int = 0
    parameters: int = 0
    state: int = 0  # stored but not trained, such as batch statistics
    updater: int = 0
    working: int = 0
    cache: int = 0
    backward_working: int = 0

    def by_kind(self, *, training: bool) -> dict[str, int]:
        """The bytes of each kind of memory."""
        return {
            "parameters": self.parameters,
            "parameter_gradients": self.parameters * training,
            "state": self.state,
            "activations": self.outputs,
            "activation_gradients": self.inputs * training,
            "updater_state": self.updater * training,
            "working": max(self.working, self.backward_working * training),
            "cache": self.cache * training,
        }


def total_by_kind(layers: Iterable[LayerMemory], *, training: bool) -> dict[str, int]:
    """Layers run one at a time, so they share their working memory. The rest adds up."""
    total = LayerMemory().by_kind(training=training)
    for layer in layers:
        for kind, size in layer.by_kind(training=training).items():
            total[kind] = max(total[kind], size) if kind == "working" else total[kind] + size
    return total
