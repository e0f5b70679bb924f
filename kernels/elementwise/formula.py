"""Parses an expression such as `c = a + b[::-1]` into a tree. Kernels are generated from the tree, never the text."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from tilewright.kernels.elementwise.views import Index

MAX_LENGTH = 300
MAX_INPUTS = 8
_MAX_DEPTH = 32

PRESETS = {
    "axpy": "y = 2.5 * x + y",
    "scal": "x = 2.5 * x",
    "add": "c = a + b",
    "mul": "c = a * b",
    "copy": "y = x",
    "fill": "x = 2.5",
}

# Steps have the names of NumPy's functions, and mean what those do.
_OPERATORS: Mapping[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder", ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.USub: "negative", ast.Invert: "invert",
}  # fmt: skip
_FUNCTIONS = {
    ("abs", 1): "absolute", ("min", 2): "minimum", ("max", 2): "maximum",
    ("sqrt", 1): "sqrt", ("exp", 1): "exp", ("log", 1): "log", ("tanh", 1): "tanh",
}  # fmt: skip
_ALLOWED = "use + - * / // % & | ^ ~ << >>, abs(x), min(x, y), max(x, y), sqrt(x), exp(x), log(x) and tanh(x)"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,15}")
_RESERVED = re.compile(r"op|expr|shape|dtype|views|shared|n\d?|.*_(start|step\d?)|abs|min|max|sqrt|exp|log|tanh")


@dataclass(frozen=True)
class Step:
    """One operation in a formula's tree, named after its NumPy function."""

    function: str
    arguments: tuple["Term", ...]


Term: TypeAlias = Step | str | int | float  # a string names an operand


def terms_in(term: Term) -> Iterator[Term]:
    """Yield a term and all the terms within it."""
    yield term
    for argument in term.arguments if isinstance(term, Step) else ():
        yield from terms_in(argument)


@dataclass(frozen=True)
class Formula:
    """A parsed assignment."""

    text: str  # in its canonical spelling
    output: str
    term: Term
    indices: Mapping[str, Index]  # of every operand, the output last

    @property
    def inputs(self) -> list[str]:
        """The operands that are read, in order of appearance. The output is among them if it is updated."""
        return list(dict.fromkeys(term for term in terms_in(self.term) if isinstance(term, str)))

    @property
    def steps(self) -> list[Step]:
        return [term for term in terms_in(self.term) if isinstance(term, Step)]


@lru_cache(maxsize=1024)
def read(text: str, views: tuple[tuple[str, str], ...] = ()) -> Formula:
    """Parse an assignment. `views` adds indices that the text lacks, as in ("b", "::-1"). Raises ValueError."""
    target, value = _assignment(text)
    parser = _Parser()
    term, output = parser.term(value, 0), parser.operand(target)
    indices = parser.indices
    if len(indices) - 1 > MAX_INPUTS:
        raise ValueError(f"it has {len(indices) - 1} inputs, and the limit is {MAX_INPUTS}")
    for name, view in views:
        if name not in indices:
            raise ValueError(f"{name[:60]} is neither a field nor one of the operands, {', '.join(indices)}")
        if indices[name]:
            raise ValueError(f"{name} is given a view twice")
        indices[name] = _index(_subscript(name, view))
    indices[output] = indices.pop(output)
    written = _ViewWriter(indices)
    return Formula(f"{ast.unparse(written.visit(target))} = {ast.unparse(written.visit(value))}", output, term, indices)


def _statements(text: str) -> list[ast.stmt]:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH}")
    if not re.fullmatch(r"[\w\s=+*/%&|^~<>()\[\],.:-]*", text, re.ASCII):
        raise ValueError(f"{text!r} holds a character that has no meaning here: {_ALLOWED}")
    try:
        return ast.parse(re.sub(r"\s+", " ", text.strip())).body
    except (SyntaxError, MemoryError):  # the latter is the parser's word for too many brackets
        hint = "; in a URL, + is written %2B" if re.search(r"[\w\])] +[\w(]", text) else ""
        raise ValueError(f"{text!r} cannot be read{hint}") from None


def _assignment(text: str) -> tuple[ast.expr, ast.expr]:
    match _statements(text):
        case [ast.Assign(targets=[target], value=value)]:
            return target, value
        case [ast.AugAssign(target=target, op=op, value=value)]:
            return target, ast.BinOp(target, op, value)
    raise ValueError(f"{text!r} is neither an assignment such as c = a + b, nor one of {', '.join(PRESETS)}")


def _subscript(name: str, view: str) -> ast.expr:
    match _statements(f"{name}[{view.strip().removeprefix('[').removesuffix(']')}]"):
        case [ast.Expr(value=ast.Subscript(value=ast.Name(), slice=index))]:
            return index
    raise ValueError(f"the view of {name} is {view!r}, not start:stop:step for each axis")


class _Parser:
    def __init__(self) -> None:
        self.indices: dict[str, Index] = {}

    def term(self, node: ast.expr, depth: int) -> Term:
        if depth > _MAX_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {_MAX_DEPTH}")

        def step(function: str, *arguments: ast.expr) -> Step:
            return Step(function, tuple(self.term(argument, depth + 1) for argument in arguments))

        if (number := _number(node)) is not None:
            return number
        match node:
            case ast.Name() | ast.Subscript():
                return self.operand(node)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return step(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return step(_OPERATORS[type(sign)], operand)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if (name, len(args)) in _FUNCTIONS:
                return step(_FUNCTIONS[name, len(args)], *args)
        raise ValueError(f"{ast.unparse(node)!r} is not allowed: {_ALLOWED}")

    def operand(self, node: ast.expr) -> str:
        match node:
            case ast.Name(id=name):
                index: Index = ()
            case ast.Subscript(value=ast.Name(id=name), slice=parts):
                index = _index(parts)
            case _:
                raise ValueError(f"{ast.unparse(node)!r} is not an operand, such as a or a[::2]")
        if not _NAME.fullmatch(name) or _RESERVED.fullmatch(name):
            raise ValueError(f"{name!r} cannot name an operand: use a short lowercase name that means nothing else")
        if self.indices.setdefault(name, index) != index:
            raise ValueError(f"{name} appears with two different views, and an operand has one")
        return name


def _number(node: ast.expr) -> int | float | None:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() as positive) if (size := _number(positive)) is not None:
            return -size
    return None


def _index(node: ast.expr) -> Index:
    """Parse a subscript, leaving out what changes nothing: steps of 1, and whole axes at the end."""

    def whole(part: ast.expr) -> int:
        if not isinstance(number := _number(part), int):
            raise ValueError(f"a view takes whole numbers, as in start:stop:step, not {ast.unparse(part)!r}")
        return number

    index: Index = ()
    for part in node.elts if isinstance(node, ast.Tuple) else [node]:
        if isinstance(part, ast.Slice):
            start, stop, step = (None if each is None else whole(each) for each in (part.lower, part.upper, part.step))
            if step == 0:
                raise ValueError("a view's step must not be 0")
            index += (slice(None if start == 0 and (step or 1) > 0 else start, stop, None if step == 1 else step),)
        elif isinstance(part, ast.Constant) and (part.value is None or part.value is ...):
            index += (part.value,)
        else:
            index += (whole(part),)
    while index and ... not in index and index[-1] == slice(None):
        index = index[:-1]
    return index


class _ViewWriter(ast.NodeTransformer):
    """Writes each operand with its view."""

    def __init__(self, indices: Mapping[str, Index]) -> None:
        self._indices = indices

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        viewed: ast.AST = self.visit(node.value)
        return viewed

    def visit_Name(self, node: ast.Name) -> ast.AST:
        index = self._indices.get(node.id)
        return ast.Name(f"{node.id}[{', '.join(map(_format_index, index))}]") if index else node


def _format_index(part: object) -> str:
    if not isinstance(part, slice):
        return "..." if part is ... else str(part)
    return ":".join("" if each is None else str(each) for each in (part.start, part.stop, part.step)).removesuffix(":")
