"""Turn a rule into C statements, by running it on symbols that record each operation.

The statements compute what numpy would, bit for bit. As in numpy, a double that meets a float is rounded to a float
first. `//` and `%` become C's operators, so their operands must not be negative.

    >>> code = Code()
    >>> code.returns((Symbol(code, "delay", FLOAT) * 0.5).clip(0, None))
    >>> print(code)
    const float t0 = (float)delay * (float)0.5;
    const bool t1 = (float)t0 < (float)0LL;
    const float t2 = t1 ? (float)0LL : (float)t0;
    return t2;
"""

from __future__ import annotations

from typing import Callable, Union

# NUMBER is the type of a message's numbers, which the surrounding code declares.
BOOL, INT, DOUBLE, FLOAT, NUMBER = _BY_PRIORITY = ("bool", "wp::int64", "double", "float", "Number")

Operand = Union["Symbol", int, float]


class Code:
    """Collect C statements. This also gives the rules their operations: see `rules.Operations`."""

    def __init__(self) -> None:
        self.statements: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self.statements)

    def define(self, expression: str, c_type: str) -> Symbol:
        """Add a statement that evaluates an expression, and return the symbol of its value."""
        name = f"t{len(self.statements)}"
        self.statements.append(f"const {c_type} {name} = {expression};")
        return Symbol(self, name, c_type)

    def returns(self, value: Symbol) -> None:
        self.statements.append(f"return {value.name};")

    def where(self, condition: Symbol, if_true: Operand, if_false: Operand) -> Symbol:
        one, other, c_type = _promoted(if_true, if_false)
        return self.define(f"{condition.name} ? {one} : {other}", c_type)

    def take(self, array: Table, rows: Symbol) -> Symbol:
        return array[rows]

    def cast(self, array: Symbol, like: Symbol | Table) -> Symbol:
        return self.define(f"({like.c_type}){array.name}", like.c_type)

    def ceil(self, array: Symbol) -> Symbol:
        return self.define(f"wp::ceil({array.name})", array.c_type)

    def count_reached(self, thresholds: Table, values: Symbol) -> Symbol:
        count = f"t{len(self.statements)}"
        is_reached = f"{count} < {thresholds.name}.shape[0] && {thresholds.name}.data[{count}] <= {values.name}"
        self.statements.append(f"{INT} {count} = 0; while ({is_reached}) ++{count};")
        return Symbol(self, count, INT)


def _operator(sign: str, *, reflected: bool = False, compares: bool = False) -> Callable[[Symbol, Operand], Symbol]:
    """Return the method for one of C's binary operators."""

    def method(self: Symbol, operand: Operand) -> Symbol:
        left, right, c_type = _promoted(operand, self) if reflected else _promoted(self, operand)
        if c_type == NUMBER:  # round each result, or a GPU's driver may fuse the operations of a 16-bit type
            return self.code.define(f"({NUMBER})((double){left} {sign} (double){right})", NUMBER)
        return self.code.define(f"{left} {sign} {right}", BOOL if compares else c_type)

    return method


class Symbol:
    """Stand for a number in the C code."""

    def __init__(self, code: Code, name: str, c_type: str) -> None:
        self.code, self.name, self.c_type = code, name, c_type

    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(_operator, "+-*/%")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("&", "|", "^", "<<", ">>"))
    __radd__, __rsub__, __rmul__ = (_operator(sign, reflected=True) for sign in "+-*")
    __lt__, __le__, __gt__, __ge__ = (_operator(sign, compares=True) for sign in ("<", "<=", ">", ">="))

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on a value. Use `where`.")

    def clip(self, low: Operand | None, high: Operand | None) -> Symbol:
        raised = self if low is None else self.code.where(self < low, low, self)
        return raised if high is None else self.code.where(raised > high, high, raised)

    def round(self) -> Symbol:
        return self.code.define(f"wp::rint({self.name})", self.c_type)


class Table:
    """Stand for a contiguous Warp array of one dimension."""

    def __init__(self, code: Code, name: str, c_type: str) -> None:
        self.code, self.name, self.c_type = code, name, c_type

    def __getitem__(self, index: Operand) -> Symbol:
        return self.code.define(f"{self.name}.data[{_typed(index)[0]}]", self.c_type)

    def __setitem__(self, index: Symbol, value: Symbol) -> None:
        self.code.statements.append(f"{self.name}.data[{index.name}] = {value.name};")


def _typed(operand: Operand) -> tuple[str, str]:
    """Return an operand's text and type in C."""
    if isinstance(operand, Symbol):
        return operand.name, operand.c_type
    return (repr(operand), DOUBLE) if isinstance(operand, float) else (f"{operand:d}LL", INT)


def _promoted(left: Operand, right: Operand) -> tuple[str, str, str]:
    """Return the text of two operands, each cast to the type of their result, and that type."""
    (one, one_type), (other, other_type) = _typed(left), _typed(right)
    c_type = max(one_type, other_type, key=_BY_PRIORITY.index)
    return f"({c_type}){one}", f"({c_type}){other}", c_type
