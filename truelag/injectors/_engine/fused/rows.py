"""Copy and blend one thread's columns of a message. The loops are in C, which on a CPU is twice as fast as Warp's.

Each argument but the last ones is a row of a Warp array. Only the row that may be the caller's input can have gaps.
"""

from typing import Any

import warp as wp

from truelag.injectors._engine import rules
from truelag.injectors._engine.fused.tracing import NUMBER, Code, Symbol

_EACH_COLUMN = """
const size_t stride = value.strides[0] / sizeof(*value.data);
for (int column = lane; column < target.shape[0]; column += lanes) {{
    auto number = value.data[column * stride];
    {}
}}
"""


def _blend_in_c() -> str:
    code = Code()
    names = "without.data[column]", "previous.data[column]", "number", "weight"
    mean = rules.blend(*(Symbol(code, name, NUMBER) for name in names)).name
    store = f"target.data[column] = wp::isnan((float){mean}) ? number : {mean};"
    return f"using {NUMBER} = decltype(number);\n{code}\n{store}"


@wp.func_native(_EACH_COLUMN.format("target.data[column] = number;"))
def copy_row(target: Any, value: Any, lane: int, lanes: int): ...


@wp.func_native(_EACH_COLUMN.format(_blend_in_c()))
def blend_row(target: Any, without: Any, previous: Any, value: Any, weight: Any, lane: int, lanes: int): ...
