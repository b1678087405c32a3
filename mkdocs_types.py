"""For the API reference: the names of type aliases, which inspection would spell out in full."""

import re
from typing import Any

import griffe

SHORT = {
    r"Union\[Array, ndarray, [\w, ]*complex, NoneType\]": "ArrayLike | None",
    r"Union\[Array, ndarray, [\w, ]*complex, Sequence\[Any\](, NoneType)?\]": "ArrayLike",
    r"Union\[Array, ndarray, [\w, ]*complex\]": "ArrayLike",
    r"Union\[Literal\['valid'.*": "str | int | Sequence",
    r"(Union\[)?(Literal\[[^\]]*\]), Literal\[[A-Z_', ]*\]\]": r"\2",
}


class ShortTypes(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        for parameter in func.parameters:
            spelled = re.sub(r"\b(\w+\.)+", "", str(parameter.annotation))
            for pattern, short in SHORT.items():
                spelled = re.sub(pattern, short, spelled)
            parameter.annotation = parameter.annotation and spelled
