"""The one way in which a layer or a compat class keeps its options."""

from typing import Any


class Config:
    """A dataclass that replaces its fields with their checked, hashable forms."""

    def _store(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)  # it may be frozen
