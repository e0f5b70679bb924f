"""A user's kernel as data: the TOML file, with its source and headers read in."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    model_validator,
)

from tilewright.kernels.backends import Language
from tilewright.kernels.errors import InvalidInput, explain
from tilewright.kernels.expressions import MAX_LENGTH
from tilewright.kernels.problem import lowercase
from tilewright.kernels.source import Source

MAX_SOURCE_BYTES = 2**20
_OPTION = re.compile(
    r"-cl-std=CL\d\.\d|-cl-(fast-relaxed-math|mad-enable|finite-math-only|no-signed-zeros|denorms-are-zero)"
    r"|--?(use_fast_math|maxrregcount=\d{1,3}|(fmad|ftz|prec-div|prec-sqrt)=(true|false)|std=c\+\+\d\d|lineinfo)"
)


def _no_nul(text: str) -> str:
    if "\x00" in text:
        raise ValueError("holds a NUL character; save the file as UTF-8")
    return text


def _inside(name: str) -> str:
    if ".." in name.split("/"):
        raise ValueError("must lie in the source's folder or below it")
    return name


def _harmless(option: str) -> str:
    if not _OPTION.fullmatch(option):
        raise ValueError("is not among the allowed options, which set the language version, math mode or registers")
    return option


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _spelt(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=100)]
FileName = Annotated[str, Field(pattern=r"^[\w.+-][\w .+/-]*$", max_length=200), AfterValidator(_inside)]
Text = Annotated[str, Field(max_length=MAX_SOURCE_BYTES), AfterValidator(_no_nul)]
Formula = Annotated[str, Field(max_length=MAX_LENGTH), AfterValidator(_no_nul), BeforeValidator(_spelt)]
Extent = Annotated[list[Formula], Field(min_length=1, max_length=3), BeforeValidator(_listed)]
# A value becomes a compiler option, so it is one token, which cannot smuggle in another option.
Word = Annotated[str, Field(pattern=r"^-?[A-Za-z0-9_.]+$", max_length=100)]
Value = StrictBool | Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)] | Annotated[float, Field(strict=True)] | Word
Values = Annotated[list[Value], Field(max_length=10_000), BeforeValidator(_listed)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LaunchSpec(_Part):
    entry: Identifier
    args: list[Formula] = Field(max_length=64, description="Buffers, and numbers as `expression[:type]`.")
    group: Extent
    groups: Extent
    shared_bytes: Formula = Field("0", description="Dynamic shared memory; in OpenCL, the argument `shared`.")


class ScratchSpec(_Part):
    dtype: Literal["u8", "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64"] = "f32"
    size: Formula = Field(description="In elements.")


class KernelSpec(_Part):
    """docs/guide/your-kernel.md describes each field. One launch may be written at the top level."""

    name: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=100)
    op: Annotated[Identifier, BeforeValidator(lowercase)]
    language: Annotated[Language, BeforeValidator(lowercase)]
    source: FileName = Field(description="The file name that compiler messages show.")
    code: Text = Field(description="The text of the source file.")
    headers: dict[FileName, Text] = Field({}, max_length=64)
    options: list[Annotated[str, AfterValidator(_harmless)]] = Field([], max_length=16)
    launch: list[LaunchSpec] = Field(min_length=1, max_length=16)
    scratch: dict[Identifier, ScratchSpec] = Field({}, max_length=16)
    zeroed: Annotated[list[Identifier], BeforeValidator(_listed)] = Field([], max_length=17)
    where: Annotated[list[Formula], BeforeValidator(_listed)] = Field([], max_length=64)
    supports: dict[Identifier, Values] = Field({}, max_length=32)
    params: dict[Identifier, Values] = Field({}, max_length=64)

    @model_validator(mode="before")
    @classmethod
    def _gather_launch(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        top = {name: value for name, value in fields.items() if name in LaunchSpec.model_fields}
        if "launch" not in fields:
            return {**{name: value for name, value in fields.items() if name not in top}, "launch": [top]}
        if top:
            raise ValueError(f"{', '.join(top)} cannot stand beside [[launch]] tables; move it into one")
        return fields

    @model_validator(mode="before")
    @classmethod
    def _leave_group_to_triton(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or lowercase(fields.get("language")) != "triton":
            return fields

        def grouped(launch: Any) -> Any:
            if not isinstance(launch, dict):
                return launch
            if launch.get("group", ["1"]) != ["1"] or launch.get("shared_bytes", "0") != "0":
                raise ValueError("Triton chooses group and shared_bytes itself; tune num_warps and num_stages")
            return launch | {"group": ["1"]}

        if fields.get("options"):
            raise ValueError("Triton takes no options; num_warps, num_stages, num_ctas and maxnreg go in [params]")
        listed = fields.get("launch")
        return fields | {"launch": list(map(grouped, listed))} if isinstance(listed, list) else grouped(fields)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            _refuse_large(path)
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if not isinstance(fields.get("source"), str):
                raise InvalidInput('source is missing: name the kernel\'s file, as in source = "my_gemm.cl"')
            _refuse_large(path.parent / fields["source"])
            source = Source.read(path.parent / fields["source"])
            files = {"source": source.name, "code": source.text, "headers": dict(source.headers)}
            return cls.model_validate(fields | files)
        except OSError as error:
            raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None
        except ValidationError as error:
            raise InvalidInput(f"{path}: {explain(error.errors())}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path}: {error}") from None


def _refuse_large(path: Path) -> None:
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise InvalidInput(f"{path.name} is larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB")
