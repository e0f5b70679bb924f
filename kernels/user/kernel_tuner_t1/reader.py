"""Turns a T1 file into a kernel, whose operation has the file's arrays at their fixed sizes."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tilewright.kernels.catalog import OPERATIONS, parse_problem
from tilewright.kernels.dtypes import INTEGERS, canonical, size_of
from tilewright.kernels.errors import InvalidInput, explain
from tilewright.kernels.problem import Problem
from tilewright.kernels.source import Source
from tilewright.kernels.space import ConfigSpace
from tilewright.kernels.user.expressions import Expression
from tilewright.kernels.user.families.languages import user_family
from tilewright.kernels.user.field_types import refuse_large
from tilewright.kernels.user.kernel_file.spec import ALLOWED_OPTION, KernelSpec
from tilewright.kernels.user.kernel_file.stated_answers import MAX_DATA_BYTES
from tilewright.kernels.user.kernel_tuner_t1.formulas import Formulas, values_of
from tilewright.kernels.user.kernel_tuner_t1.schema import Argument, Filled, T1File
from tilewright.kernels.user.operation.signature import signatures_from

_TYPE = re.compile(r"(half|float|double)(2|4|8|16)?|u?int(?:8|16|32|64)|bool")
_SCALAR_TYPES = {"f32": "f32", "f64": "f64", "i32": "i32", "u32": "i32", "i64": "i64", "u64": "i64"}
_DEFINE = re.compile(r"-D\s*(\w+)(?:=(.*))?")
_BUDGETS = {"ConfigurationCount": "trials", "TuningDuration": "seconds"}


@dataclass(frozen=True)
class T1Input:
    kernel: KernelSpec
    problem: Problem
    budget: Mapping[str, float]  # `trials` or `seconds`, as the file states them
    notes: list[str]  # what was assumed or ignored


def read(path: Path, reference_config: Mapping[str, Any] | None = None) -> T1Input:
    """Read a T1 file and the files that it names. Raises InvalidInput.

    An output that has no reference argument is checked against `reference_config`. That is completed from the
    parameters' defaults, and is the first legal config if those do not give one.
    """
    try:
        refuse_large(path)
        return _Reader(T1File.model_validate_json(path.read_text(encoding="utf-8-sig")), path.parent).read(
            reference_config or {}
        )
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None
    except ValidationError as error:
        raise InvalidInput(f"{path}: {explain(error.errors())}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path}: {error}") from None


class _Reader:
    def __init__(self, file: T1File, folder: Path) -> None:
        self._file, self._kernel, self._folder = file, file.kernel_specification, folder
        self._params = {each.name: values_of(each.values) for each in file.configuration_space.tuning_parameters}
        self._formula = Formulas(self._params, self._kernel.problem_size)
        self._where = [self._formula(each.expression) for each in file.configuration_space.conditions]
        self._arguments = {each.name or f"arg{place}": each for place, each in enumerate(self._kernel.arguments)}
        if len(self._arguments) < len(self._kernel.arguments):
            raise InvalidInput("two arguments have the same name")
        self._arrays = {
            name: each for name, each in self._arguments.items() if each.memory_type in ("Vector", "Symbol")
        }
        self._notes: list[str] = []

    def read(self, reference_config: Mapping[str, Any]) -> T1Input:
        kernel, launch = self._kernel, self._launch()
        constants = [
            name for name, each in self._arrays.items() if each.memory_type == "Symbol" or each.mem_type == "Constant"
        ]
        source, (options, defines) = self._source(), self._options()
        fields = {"name": kernel.kernel_name, "language": kernel.language, "params": self._params, "where": self._where}
        fields |= {"source": source.name, "code": self._exported(source.text), "headers": dict(source.headers)}
        fields |= {"options": options, "defines": self._implied_macros(source, launch) | defines, **launch}
        fields |= {"constants": constants if kernel.language == "cuda" else []}
        spec = KernelSpec.model_validate(fields | {"operation": self._operation(reference_config)})
        budget = {_BUDGETS[each.type]: each.budget_value for each in self._file.budget if each.type in _BUDGETS}
        self._notes += [f"the budget {each.type} is ignored" for each in self._file.budget if each.type not in _BUDGETS]
        with signatures_from(spec.signatures):
            problem = parse_problem({"op": spec.op})
        user_family(spec, problem)  # which finds the mistakes in the launch's expressions
        return T1Input(spec, problem, budget, self._notes)

    def _path(self, name: str) -> Path:
        """Resolve a file's name as Kernel Tuner does, in the working directory and the parent folder too."""
        places = (self._folder / name, self._folder.parent / name, Path(name))
        return next(filter(Path.is_file, places), places[0])

    def _source(self) -> Source:
        refuse_large(path := self._path(self._kernel.kernel_file))
        return Source.read(path)

    def _exported(self, code: str) -> str:
        """Return the source with the CUDA kernel declared `extern "C"`, which T1 files may leave out."""
        if self._kernel.language != "cuda" or 'extern "C"' in code:
            return code
        return re.sub(
            rf"(?:void\s+)?__global__(?=[^;{{]*\b{re.escape(self._kernel.kernel_name)}\s*\()", r'extern "C" \g<0>', code
        )

    def _options(self) -> tuple[list[str], dict[str, str]]:
        options, defines = [], {}
        for option in self._kernel.compiler_options:
            if define := _DEFINE.fullmatch(option):
                defines[define[1]] = repr(define[2] or "1")
            elif ALLOWED_OPTION.fullmatch(option) and "std=c++" not in option:
                options.append(option)
            else:
                self._notes.append(f"the compiler option {option} is ignored")
        return options, defines

    def _implied_macros(self, source: Source, launch: Mapping[str, Any]) -> dict[str, str]:
        """Return the macros that Kernel Tuner defines implicitly."""
        macros = {"kernel_tuner": "1"}
        for axis, group, groups in zip("xyz", launch["group"], launch["groups"], strict=True):
            macros |= {f"block_size_{axis}": group, f"grid_size_{axis}": groups}
        text = "\n".join([source.text, *(header for _, header in source.headers)])
        wanted = (name for name in macros if name not in self._params and re.search(rf"\b{name}\b", text))
        return {name: macros[name] for name in wanted if self._kernel.problem_size}

    def _launch(self) -> dict[str, Any]:
        kernel, formula = self._kernel, self._formula
        group = [formula(kernel.local_size.get(axis, 1)) for axis in "XYZ"]
        groups = [f"({formula(kernel.global_size.get(axis, 1))}) // 1" for axis in "XYZ"]
        divisors = (kernel.grid_div_x, kernel.grid_div_y, kernel.grid_div_z)
        if kernel.problem_size and any(divisors):  # then Kernel Tuner takes no notice of GlobalSize
            sizes = [*kernel.problem_size, 1, 1][:3]
            steps = [
                " * ".join(f"({formula(each)})" for each in own or [side])
                for own, side in zip(divisors, group, strict=True)
            ]
            groups = [f"ceil_div({formula(size)}, {step})" for size, step in zip(sizes, steps, strict=True)]
        elif (kernel.global_size_type or kernel.language) == "opencl":
            groups = [f"ceil_div({items}, {side})" for items, side in zip(groups, group, strict=True)]
        local = [each for each in kernel.arguments if each.memory_type == "Local"]
        if len(local) > 1:
            raise InvalidInput("only one argument may have the MemoryType Local")
        shared = (
            f"({formula(local[0].size)}) * {size_of(_element(local[0])[0]) * _element(local[0])[1]}" if local else ""
        )
        args = [text for name, each in self._arguments.items() if (text := self._passed(name, each))]
        shared_bytes = shared or formula(kernel.shared_memory or 0)
        return {
            "entry": kernel.kernel_name,
            "args": args,
            "group": group,
            "groups": groups,
            "shared_bytes": shared_bytes,
        }

    def _passed(self, name: str, argument: Argument) -> str | None:
        if argument.memory_type == "Scalar":
            dtype, lanes = _element(argument)
            if lanes > 1 or dtype not in _SCALAR_TYPES or argument.fill_value is None:
                raise InvalidInput(f"the scalar {name} needs a FillValue, and a type of 32 or 64 bits")
            return f"{argument.fill_value!r}:{_SCALAR_TYPES[dtype]}"
        if argument.memory_type == "Local":
            return "shared" if self._kernel.language == "opencl" else None
        return name if argument.memory_type == "Vector" else None

    def _operation(self, reference_config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `[operation]` table. Outputs are updated in place, since a kernel may rely on their fill."""
        references = {each.target_name: each for each in self._kernel.reference_arguments}
        if unknown := references.keys() - self._arrays.keys():
            raise InvalidInput(f"the TargetName {unknown.pop()!r} names no vector argument")
        marked = bool(references) or any(each.output for each in self._arrays.values())
        types, outputs, moved_bytes = {}, {}, 0
        for name, each in self._arrays.items():
            dtype, lanes = _element(each)
            count = self._formula.number(each.size) * lanes
            types[name], moved_bytes = f"{dtype}[{count}]", moved_bytes + count * size_of(dtype)
            unmarked = each.access_type is None and not marked and each.memory_type == "Vector"
            if each.output or name in references or each.access_type in ("WriteOnly", "ReadWrite") or unmarked:
                outputs[name] = types[name]
        if not outputs:
            raise InvalidInput("no argument is an output: give one the AccessType WriteOnly or ReadWrite")
        stated: dict[str, Any] = {"inputs": {name: self._fill(name, each, each) for name, each in self._arrays.items()}}
        stated["answers"] = {
            name: self._fill(name, each, self._arrays[name])
            | {"threshold": each.validation_threshold, "relative": "Relative" in each.validation_method}
            for name, each in references.items()
        }
        if any(each["kind"] not in ("constant", "data") for each in stated["answers"].values()):
            raise InvalidInput("a reference argument's FillType must be Constant or BinaryRaw")
        if unanswered := [name for name in outputs if name not in references]:
            stated["config"] = self._stated_config(reference_config)
            words = " ".join(f"{name}={value}" for name, value in stated["config"].items())
            self._notes.append(
                f"it names no reference for {', '.join(unanswered)}, so configs are only compared with {words}. "
                "That is a weaker verdict: a fault that they share with it goes unseen"
            )
        elif reference_config:
            self._notes.append("every output has a reference argument, so the reference config is ignored")
        name = self._kernel.kernel_name.lower()
        half = {"compute": "f16"} if any(each.startswith("f16") for each in types.values()) else {}
        signature = {"name": name + "_t1" * (name in OPERATIONS), "inputs": types, "outputs": outputs, **half}
        return signature | {"bytes": moved_bytes, "stated": stated}

    def _fill(self, name: str, filled: Filled, array: Argument) -> dict[str, Any]:
        dtype, lanes = _element(array)
        if filled.fill_type == "Constant":
            return {"kind": "constant", "value": filled.fill_value or 0}
        if filled.fill_type == "Random":  # Kernel Tuner draws normal values, and KTT uniform ones up to the FillValue
            normal = self._kernel.problem_size and dtype not in INTEGERS
            return {"kind": "normal"} if normal else {"kind": "uniform", "value": filled.fill_value or 1}
        if filled.fill_type != "BinaryRaw":
            raise InvalidInput(f"{name} has the FillType {filled.fill_type}; Constant, Random and BinaryRaw are read")
        path, wanted = self._path(filled.data_source), self._formula.number(array.size) * lanes * size_of(dtype)
        if (found := path.stat().st_size) != wanted or wanted > MAX_DATA_BYTES:
            raise InvalidInput(
                f"{path} has {found:,} bytes; {name} takes {wanted:,}, and the limit is {MAX_DATA_BYTES:,}"
            )
        return {"kind": "data", "data": base64.b64encode(path.read_bytes()).decode()}

    def _stated_config(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := given.keys() - self._params.keys():
            raise InvalidInput(f"the reference config has {unknown.pop()}, which is no parameter")
        for name, value in given.items():
            if value not in self._params[name]:
                values = ", ".join(map(str, self._params[name][:20]))
                raise InvalidInput(f"the reference config has {name}={value}, which is none of its values: {values}")
        rules = [Expression(text, self._params) for text in self._where]
        space = {name: [given[name]] if name in given else values for name, values in self._params.items()}
        for each in self._file.configuration_space.tuning_parameters:
            space[each.name] = sorted(space[each.name], key=lambda value: value != each.default)
        if not (legal := ConfigSpace(space, lambda config: all(rule(config) for rule in rules)).sample(1)):
            raise InvalidInput("the reference config breaks a condition" if given else "no config meets the conditions")
        return dict(legal[0])


def _element(argument: Argument) -> tuple[str, int]:
    """Return the type of an argument's numbers, and how many make one element. `float16` is a vector, as in OpenCL."""
    if not (match := _TYPE.fullmatch(argument.type)):
        raise InvalidInput(f"the type {argument.type!r} of {argument.name or 'an argument'} is not supported")
    return "u8" if argument.type == "bool" else str(canonical(match[1] or argument.type)), int(match[2] or 1)
