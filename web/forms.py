"""An operation's fields as a form, made from its model; and mistakes by the field that they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from pydantic import ValidationError

from tilewright.kernels.catalog import OPERATIONS, AnyProblem, parse_problem
from tilewright.kernels.dtypes import FORMATS, INTEGERS
from tilewright.kernels.errors import InvalidInput, explain
from tilewright.kernels.user_signature import known_signatures


class Mistakes(Exception):
    def __init__(self, by_field: Mapping[str, str]) -> None:
        super().__init__(by_field)
        self.by_field = by_field

    @classmethod
    def of(cls, error: ValidationError, fields: Mapping[str, str], otherwise: str) -> "Mistakes":
        """`fields` gives the form's name for each of the model's. A validator's message may start with the name."""
        found: dict[str, str] = {}
        for each in error.errors():
            message = explain([each])
            names = (*map(str, reversed(each["loc"])), message.partition(":")[0])
            if each["loc"] and each["type"] != "missing":
                message = explain([{**each, "loc": ()}])
            found.setdefault(next((fields[name] for name in names if name in fields), otherwise), message)
        return cls(found)


@dataclass(frozen=True)
class Input:
    name: str
    required: bool
    default: str  # empty if there is none, or if it follows another field
    choices: tuple[str, ...]
    hint: str


def inputs(op: str, digest: str | None = None) -> tuple[Input, ...]:
    """The fields of a built-in operation, or of a user's, by default in its newest signature."""
    if op in OPERATIONS:
        return _built_in_inputs(op)
    named = [each for each in known_signatures() if each.name == op]
    if not named:
        raise InvalidInput(f"unknown operation {op[:60]!r}: choose one of {', '.join(OPERATIONS)}")
    signature = next((each for each in named if each.digest == digest), named[0])
    digests = tuple(each.digest for each in named)
    return (
        *(Input(name, True, "", (), "") for name in signature.sizes),
        *(Input(name, False, str(default), (), "") for name, default in signature.scalars.items()),
        Input("dtype", False, "f32", (*FORMATS, *INTEGERS), ""),
        Input("signature", False, named[0].digest, digests, str(signature)),
    )


@cache
def _built_in_inputs(op: str) -> tuple[Input, ...]:
    model = OPERATIONS[op]
    schema = model.model_json_schema()
    return tuple(
        Input(
            name,
            required=name in schema.get("required", ()),
            default="" if name in model.derived else str(field.get("default", "")).removesuffix(".0"),
            choices=("0", "1") if field.get("maximum") == 1 else tuple(field.get("enum", ())),
            hint=field.get("description", "").replace("`", ""),
        )
        for name, field in schema["properties"].items()
        if name != "op"
    )


def filled(fields: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: fields[name].strip() for name in names if fields.get(name, "").strip()}


def problem(op: str, fields: Mapping[str, str]) -> AnyProblem:
    names = [each.name for each in inputs(op, fields.get("signature"))]
    if op not in OPERATIONS:
        try:
            return parse_problem({**filled(fields, *names), "op": op})
        except InvalidInput as error:
            raise Mistakes({"problem": str(error)}) from None
    try:
        return OPERATIONS[op].model_validate({**filled(fields, *names), "op": op})
    except ValidationError as error:
        raise Mistakes.of(error, {name: name for name in names}, "problem") from None
