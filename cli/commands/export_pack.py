"""`export pack`: gathers a device model's winners, and compiles what they need at every length."""

import io
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tilewright._dispatch.length_table import LengthTable, Measurement, Segment
from tilewright._dispatch.packs import Manifest, Pack
from tilewright._requests import all_answers
from tilewright.cli.connection import connect, remote_server
from tilewright.cli.output.terminal import err, plain, say
from tilewright.kernels.backends import BACKENDS
from tilewright.kernels.catalog import OPERATIONS, built_in, parse_problem
from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Build
from tilewright.kernels.problem import Problem
from tilewright.kernels.sizes.length_ranges import LengthRange, over_tokens
from tilewright.protocol import release
from tilewright.protocol.client import Api, NotFound
from tilewright.protocol.lookups import Best
from tilewright.runners.compile.binary_cache import BinaryCache
from tilewright.runners.compile.in_process import binary_of
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.runtime.binding import with_lengths


def export(output: Path, device: str | None, server: str | None) -> int:
    """Write the pack, and return the exit code."""
    with connect(remote_server(server)) as api:
        try:
            winners, users = _winners(api, device), _users_kernels(api, device)
        except NotFound as error:
            say(error)
            return 1
        if users:
            say(f"A pack holds built-in kernels only, so it leaves out {', '.join(users)}", "yellow")
        fresh = [best for best in winners if not best.stale]
        if len(fresh) < len(winners):
            say(f"{len(winners) - len(fresh)} stale results are left out; `tilewright retest` renews them", "yellow")
        status = next(
            (each for each in api.devices() if fresh and each.model == fresh[0].environment.device_model), None
        )
    if not status:
        say("there is no fresh winner of a built-in kernel to pack; run `tilewright tune` first")
        return 1
    described = Device(**status.model_dump(include=set(Device.model_fields)) | {"name": status.local_name})
    pack = _pack(LocalDevice(described, fresh[0].environment, 0), [Measurement.of(best) for best in fresh])
    pack.write(content := io.BytesIO())
    try:
        output.write_bytes(content.getvalue())
    except OSError as error:
        raise InvalidInput(f"cannot write {output}: {error.strerror}") from None
    say(f"Wrote {output} for {described.model}: {len(fresh)} results and {len(pack.binaries)} binaries.")
    return 0


def _winners(api: Api, device: str | None) -> list[Best]:
    entries = json.loads(api.download("dispatch", device=device, built_in=True))["entries"]
    problems = [parse_problem(each["problem"]) for each in entries if each["problem"]["op"] in OPERATIONS]
    answers = all_answers(api, problems, device=device, exact=True, built_in=True)
    return [answer.best for answer in answers if answer.best]


def _users_kernels(api: Api, device: str | None) -> list[str]:
    """Return the names of the users' kernels that are winners."""
    own = {family.name for op in OPERATIONS for backend in BACKENDS for family in built_in(op, backend)}
    return sorted({each["kernel"] for each in json.loads(api.download("dispatch", device=device))["entries"]} - own)


def _pack(local: LocalDevice, measurements: list[Measurement]) -> Pack:
    device, kinds = local.device, dict[str, list[Measurement]]()
    for each in measurements:
        kinds.setdefault(repr(each.problem.fixed_fields()), []).append(each)
    builds: dict[str, Build] = {}
    switch_points: dict[str, list[Segment]] = {}
    for alike in kinds.values():
        table = LengthTable(like := alike[0].problem, device, alike)
        for lengths in _tuned_ranges([each.problem for each in alike]):
            switch_points[str(lengths)] = table.segments(lengths)
        for cell in table.cells():
            for choice in table.ranked(cell):
                build = choice.family.build(with_lengths(like, cell), choice.config, device)
                builds[build.digest] = build
    if not BACKENDS[device.backend].compiles_ahead:
        builds = {}
    with err.status(plain(f"gathering {len(builds)} binaries")), ThreadPoolExecutor() as pool:
        binaries = dict(zip(builds, pool.map(partial(_binary, local), builds.values()), strict=True))
    manifest = Manifest(
        release=release.version(), device=device, measurements=measurements, switch_points=switch_points
    )
    return Pack(manifest, binaries)


def _tuned_ranges(problems: Sequence[Problem]) -> Iterator[LengthRange]:
    """The ranges between the tuned numbers of tokens."""
    tuned: dict[LengthRange, list[int]] = {}
    for problem in problems:
        for each in over_tokens([problem], 2, 2)[0]:
            tuned.setdefault(each, []).append(getattr(problem, each.names[0]))
    for each, lengths in tuned.items():
        yield LengthRange(each.at(max(lengths)), each.names, min(lengths), max(lengths))


def _binary(local: LocalDevice, build: Build) -> bytes:
    """Return the binary that was checked: from the cache, or from the very compiler that made it."""
    if binary := BinaryCache(local).get(build):
        return binary
    needs = f"a pack needs the compiler that its results were checked with, {local.environment.compiler}"
    try:
        from tilewright.runners.compile import nvrtc

        here = nvrtc.version()
    except (ImportError, RuntimeError):
        here = "none"
    if here != local.environment.compiler:
        raise InvalidInput(f"{needs}, and this machine has {here}; export it where a runner runs")
    return binary_of(local, build)
