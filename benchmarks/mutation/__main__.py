"""Mutation testing of the checks: python -m benchmarks.mutation [KERNEL.toml ...]

Any OpenCL kernel file serves, of a built-in operation or a user's. The exit code is 1 if a wrong mutant survives.
"""

import argparse
import json
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from benchmarks.mutation.study import KERNELS, NO_BUILD, SAME_CODE, SURVIVED, Study, Verdict
from benchmarks.mutation.worker import ROUNDING, SAME_BITS, start_worker
from tilewright.runners.backends.discovery import choose

_EQUIVALENT = (SAME_CODE, SAME_BITS, ROUNDING)


def verdicts_of(study: Study, options: argparse.Namespace) -> dict[str, Verdict]:
    """Judge a kernel's mutants, and note each verdict in a file, from which `--resume` takes it."""
    log = options.output / f"{study.spec.name}.json"
    known = json.loads(log.read_text()) if options.resume and log.exists() else {}
    verdicts = {name: Verdict(**fields) for name, fields in known.items()}
    every = study.mutants()
    chosen = Random(options.seed).sample(every, min(options.sample or len(every), len(every)))

    def note(name: str, verdict: Verdict) -> None:
        verdicts[name] = verdict
        log.write_text(json.dumps({name: asdict(each) for name, each in verdicts.items()}, indent=1))
        print(f"{study.spec.name}, {name} -> {verdict.fate}", flush=True)

    for mutant in (each for each in chosen if str(each) not in verdicts):
        note(str(mutant), study.judge(mutant))
    if survivors := [each for each in chosen if verdicts[str(each)].fate == SURVIVED]:
        for mutant, fate in zip(survivors, study.sweep(survivors), strict=True):
            note(str(mutant), replace(verdicts[str(mutant)], fate=fate))
    return {str(each): verdicts[str(each)] for each in chosen}


def report(results: Mapping[str, Mapping[str, Verdict]]) -> int:
    """Print the table, and return the number of wrong mutants that survived."""
    rows = {name: [each for each in own.values() if each.fate != NO_BUILD] for name, own in results.items()}
    rows["all"] = [each for own in rows.values() for each in own]
    print("\n| Kernel | Mutants | Refused | By one `allclose` | Same code | Same bits | Within the bound | Missed |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, own in rows.items():
        refused, fates = sum(each.refused for each in own), Counter(each.fate for each in own)
        equivalent = [fates[fate] for fate in _EQUIVALENT]
        missed = len(own) - refused - sum(equivalent)
        cells = (name, len(own), refused, sum(not each.allclose for each in own), *equivalent, missed)
        print(f"| {' | '.join(map(str, cells))} |")
    print("\nWhat refused those that one `allclose` passes:")
    for fate, count in Counter(each.fate for each in rows["all"] if each.refused and each.allclose).most_common():
        print(f"{count:5} {fate}")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", type=Path, default=KERNELS)
    parser.add_argument("--sample", type=int, help="judge only so many mutants of each kernel")
    parser.add_argument("--seed", type=int, default=0, help="of the sample and of the checks")
    parser.add_argument("--kernel-timeout", type=float, default=3.0)
    parser.add_argument("--output", type=Path, default=Path("build/mutation"), help="the folder for each verdict")
    parser.add_argument("--resume", action="store_true", help="keep the verdicts that are in that folder")
    options, local = parser.parse_args(), choose("sycl")
    options.output.mkdir(parents=True, exist_ok=True)
    with closing(start_worker(local)) as worker:
        studies = (Study(path, worker, local.device, options.seed, options.kernel_timeout) for path in options.kernels)
        return int(report({study.spec.name: verdicts_of(study, options) for study in studies}) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
