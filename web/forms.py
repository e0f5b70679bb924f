"""An operation's fields as a form, made from its model; and mistakes by the field that they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from pydantic import ValidationError

from tilewright.kernels.catalog import OPERATIONS, AnyProblem
from tilewright.kernels.errors import InvalidInput, explain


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


@cache
def inputs(op: str) -> tuple[Input, ...]:
    if op not in OPERATIONS:
        raise InvalidInput(f"unknown operation {op[:60]!r}: choose one of {', '.join(OPERATIONS)}")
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
    names = [each.name for each in inputs(op)]
    try:
        return OPERATIONS[op].model_validate({**filled(fields, *names), "op": op})
    except ValidationError as error:
        raise Mistakes.of(error, {name: name for name in names}, "problem") from None
