"""Declares the revision of built-in families whose source or launch plans changed.

python -m tests.kernels.revisions --bump NAME ...   # they run differently, so their stored results become stale
python -m tests.kernels.revisions --keep NAME ...   # stored configs run as before, as after moving or renaming code
"""

import argparse
import dataclasses
import hashlib
import random

from tests.support.intel import MAX, WIDE_CPU
from tests.support.kernels import A100, H100
from tilewright.kernels import catalog, revisions
from tilewright.kernels.errors import InvalidInput

_PROBLEMS = [
    "gemm m=2048 n=3072 k=1024 dtype=bf16 layout=nt",
    "gemm m=3 n=4096 k=4096 dtype=f16 layout=nt",
    "gemm m=67 n=83 k=269 batch=2 ldc=90 layout=tn",
    "gemm m=500 n=501 k=4099 dtype=f16",
    "attention q_heads=8 kv_heads=2 q_len=1000 kv_len=1000 head_dim=128 causal=1 dtype=bf16",
    "attention q_heads=32 kv_heads=8 q_len=1 kv_len=8000 head_dim=128 batch=2 dtype=f16 layout=bshd",
    "attention q_heads=4 q_len=70 kv_len=300 head_dim=40 mask=1 sinks=1",
    "attention batch=5 q_heads=8 kv_heads=2 q_len=2 kv_len=900 head_dim=64 page_size=16 window=300 dtype=bf16",
    "dot n=1000003 dtype=f64",
    "dot n=4096 incx=-2 dtype=bf16",
    "elementwise expr=c=a+b shape=1000x1001",
    "elementwise expr=c=a*b[::-1] shape=99999 dtype=f16",
]
_DRAWS, _CONFIGS = 300, 6


def families():
    return {name: family for op in catalog.OPERATIONS for name, family in catalog.by_name(op).items()}


def plans_digest(family):
    """A digest of the macros and the launches of a seeded spread of configs, problems and devices."""
    seen = []
    for op, *words in map(str.split, _PROBLEMS):
        if family.name not in catalog.by_name(op):
            continue
        problem = catalog.parse_problem({"op": op} | dict(word.split("=", 1) for word in words))
        for device in (H100, A100, WIDE_CPU, MAX):
            for config in _configs(family, problem, device):
                plan = family.launches(problem, config, device)
                seen.append((family.build(problem, config, device).defines, _plain(plan), family.generated(problem)))
    assert seen, f"no problem in {__name__} has a config of {family.name}: add one"
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]


def _configs(family, problem, device):
    try:
        catalog.fitting(problem, device, (family,))
    except InvalidInput:
        return []
    params, generator = family.params(problem, device), random.Random(0)
    drawn = ({name: generator.choice(values) for name, values in params.items()} for _ in range(_DRAWS))
    legal = [config for config in drawn if family.legal(problem, config, device)]
    return list(filter(None, [family.safe(problem, device), *legal[:_CONFIGS]]))


def _plain(value):
    """Without the fields that hold their default, so that a new field of a plan changes no digest."""
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return [_plain(getattr(value, each.name)) for each in fields if getattr(value, each.name) != each.default]
    return [_plain(each) for each in value] if isinstance(value, tuple) else value


def main():
    known, declared = families(), revisions.declared()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag in ("--keep", "--bump"):
        parser.add_argument(flag, nargs="+", default=[], choices=known, metavar="NAME")
    given = parser.parse_args()
    for name in (*given.keep, *given.bump):
        source, plans = known[name].source_digest, plans_digest(known[name])
        revision = declared[name]["revision"] if name in declared else source
        if name in given.bump:
            revision = hashlib.sha256(f"{revision} {source} {plans}".encode()).hexdigest()[:16]
        declared[name] = {"revision": revision, "source": source, "plans": plans}
    lines = ["# Written by `python -m tests.kernels.revisions`. revisions.py says what it is for."]
    for name in sorted(declared.keys() & known.keys()):
        lines += ["", f"[{name}]", *(f'{key} = "{value}"' for key, value in declared[name].items())]
    revisions.PATH.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
