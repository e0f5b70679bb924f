"""Compares a launch's arguments with the parameters that its kernel declares, to explain a failure.

The source is read without a preprocessor. So this never refuses a kernel, and is silent about what a macro or a typedef
hides.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels.plan import Argument, Launch, Scalar
from tilewright.kernels.source import without_comments

_QUALIFIERS = {"const", "volatile", "signed", "unsigned", "private", "__private", "std"}
_SPELLINGS = {
    "i32": "int,uint,,int32_t,uint32_t",  # `unsigned` alone leaves no word
    "i64": "long,ulong,long int,long long,long long int,int64_t,uint64_t,size_t,ptrdiff_t",
    "f32": "float",
    "f64": "double",
    "narrow": "bool,char,uchar,short,ushort,int8_t,uint8_t,int16_t,uint16_t,half,__half,__nv_bfloat16",
}
_KINDS = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split(",")}


def mistakes(source: str, launch: Launch, texts: Sequence[str], scalars: Mapping[str, object]) -> Iterator[str]:
    """Yield each mismatch with its cure. `texts` are the file's `args`, and `scalars` the operation's defaults."""
    if (declared := _parameters(source, launch.entry)) is None:
        return
    if len(declared) != len(texts):
        yield f"{launch.entry} declares ({', '.join(declared)}), but args has {', '.join(texts)}"
        return
    for place, (parameter, argument, text) in enumerate(zip(declared, launch.args, texts, strict=True), 1):
        if cure := _cure(_kind(parameter), argument, text.strip(), scalars):
            given = f"an {argument.type}" if isinstance(argument, Scalar) else "a buffer"
            yield f'argument {place} of {launch.entry} is `{parameter}`, but args passes "{text}", {given}: {cure}'


def _parameters(source: str, entry: str) -> list[str] | None:
    """Return the text of each parameter, or None unless the source has one plain declaration."""
    head = rf"\bvoid\s+(?:__\w+\s*\((?:[^()]|\([^()]*\))*\)\s*)?{re.escape(entry)}\s*\(([^(){{}};]*)([()])"
    found = re.findall(head, without_comments(source))
    if len(found) != 1 or found[0][1] == "(" or set(found[0][0]) & set("#<\\"):
        return None
    parameters = [" ".join(each.split()) for each in found[0][0].split(",")]
    return parameters if all(len(re.findall(r"\w+", each)) > 1 for each in parameters) else None


def _kind(parameter: str) -> str | None:
    if "*" in parameter or "[" in parameter:
        return "pointer"
    return _KINDS.get(" ".join(word for word in re.findall(r"\w+", parameter)[:-1] if word not in _QUALIFIERS))


def _cure(kind: str | None, argument: Argument, text: str, scalars: Mapping[str, object]) -> str | None:
    if kind in (None, argument.type if isinstance(argument, Scalar) else "pointer"):
        return None
    if kind == "pointer" or not isinstance(argument, Scalar):
        return "list args in the kernel's order"
    if kind == "narrow":
        return f"numbers have 32 or 64 bits, so declare it as {'int' if argument.type[0] == 'i' else 'float'}"
    if kind == "f32" and type(default := scalars.get(text)) is int:
        return f'write {text} = {default}.0 in scalars, or "{text}:f32" in args'
    return f'write "{text.partition(":")[0]}:{kind}"'
