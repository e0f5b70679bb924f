"""Finds the stale results whose config has failed in a later version of its kernel: a new source or reference.

Unlike a bar, this is decided at each read, so undoing an edit brings the earlier results back.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import OPERATIONS
from tilewright.kernels.user.kernel_file.operation_table import OperationSpec
from tilewright.service.db.tables import FaultRow, UploadRow
from tilewright.service.results.result_rows import Result
from tilewright.service.results.staleness import CurrentDevice
from tilewright.service.results.trial_storage import candidate_of

_CANDIDATES_AT_ONCE = 5000


class Version(NamedTuple):
    """One source of a kernel, with the reference that judged it."""

    op: str
    kernel: str
    digest: str
    uploaded: bool

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(result.op, result.kernel, result.kernel_digest, result.uploaded)


class LaterVersions:
    def __init__(self, session: Session, current: CurrentDevice) -> None:
        self._session, self._current = session, current
        self._digests: dict[Version, set[str]] = {}
        self._references: dict[Version, str] = {}

    def refuted(self, results: Iterable[Result]) -> dict[Result, FaultRow]:
        """Return those of the results that must not be served, each with the fault on its problem that says so.

        A kernel's results under one reference agree with each other. So if another finds one wrong, they all go.
        """
        older = [each for each in results if self._current.stale_reason(each) and self._later(Version.of(each))]
        faults = self._faults({each.candidate: (Version.of(each), each.summary["config"]) for each in older})
        own: dict[Result, FaultRow] = {}
        shared: dict[tuple[str, str, str], FaultRow] = {}
        for result in older:
            for later, fault in faults.get(result.candidate, ()):
                if fault.problem_key == result.problem_key:
                    own[result] = fault
                    if fault.status == "wrong" and self._reference(later) != self._reference(Version.of(result)):
                        shared[self._judged_alike(result)] = fault
        alike = ((each, shared.get(self._judged_alike(each))) for each in older if shared)
        return {result: fault for result, fault in alike if fault} | own

    def failed_anywhere(self, stale: Mapping[str, tuple[Version, Mapping[str, Any]]]) -> set[str]:
        """Return those of the candidates, given with their versions and configs, that failed later on any problem."""
        return set(self._faults(stale))

    def _faults(
        self, stale: Mapping[str, tuple[Version, Mapping[str, Any]]]
    ) -> dict[str, list[tuple[Version, FaultRow]]]:
        successors = defaultdict(list)
        for candidate, (version, config) in stale.items():
            for digest in self._later(version):
                successors[candidate_of(version.kernel, digest, config)].append(
                    (candidate, version._replace(digest=digest))
                )
        found, keys = defaultdict(list), list(successors)
        standing = select(FaultRow).filter_by(device_model=self._current.model, lifted_by=None)
        for start in range(0, len(keys), _CANDIDATES_AT_ONCE):
            some = standing.where(FaultRow.candidate.in_(keys[start : start + _CANDIDATES_AT_ONCE]))
            for fault in self._session.scalars(some.order_by(FaultRow.found_at)):
                for candidate, later in successors[fault.candidate]:
                    found[candidate].append((later, fault))
        return found

    def _later(self, version: Version) -> set[str]:
        """Return the digests that were submitted after a user's kernel last was, or a built-in one's present ones."""
        if version not in self._digests:
            digests: Sequence[str | None]
            if version.uploaded:
                uploads = select(UploadRow.kernel_digest).filter_by(name=version.kernel, op=version.op)
                uploads = uploads.where(UploadRow.language.in_(self._current.device.languages))
                digests = self._session.scalars(uploads.order_by(UploadRow.submitted_at.desc())).all()
                digests = digests[: digests.index(version.digest)] if version.digest in digests else digests
            else:
                digests = [device.kernel_digests.get(version.kernel) for device in self._current.devices]
            self._digests[version] = {digest for digest in digests if digest and digest != version.digest}
        return self._digests[version]

    def _judged_alike(self, result: Result) -> tuple[str, str, str]:
        return result.problem_key, result.kernel, self._reference(Version.of(result))

    def _reference(self, version: Version) -> str:
        if version not in self._references and version.op not in OPERATIONS:
            own = select(UploadRow.spec["operation"]).where(
                UploadRow.name == version.kernel, UploadRow.kernel_digest == version.digest
            )
            fields = self._session.scalar(own.limit(1))
            self._references[version] = OperationSpec.model_validate(fields).reference_digest if fields else ""
        return self._references.get(version, "")
