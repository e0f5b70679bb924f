"""A stale result is not served once its config has failed with a later source or reference."""

import pytest

from tests.service.harness import GEMM, final, trial
from tests.support.operations import REFERENCE, write_shift
from tilewright.kernels.catalog import parse_problem
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.protocol.client import NotFound
from tilewright.protocol.comparisons import RetestRequest


class Shift:
    """Jobs on one version of a user's kernel."""

    def __init__(self, service, folder, reference=REFERENCE, edit=""):
        spec = KernelSpec.read(write_shift(folder, reference))
        self.spec = spec.model_copy(update={"code": spec.code + edit})
        self._runner = service.runner(uploads=True)

    def problem(self, cols=8):
        return parse_problem({"op": "shift", "rows": 4, "cols": cols, "signature": self.spec.operation.signature})

    def tune(self, *modes, status="ok", cols=8):
        own = {"kernel": self.spec.name, "kernel_digest": self.spec.digest(), "status": status}
        trials = [final(0, 50.0 + mode, config={"MODE": mode}, **own) for mode in modes]
        winner = 0 if status == "ok" else None
        return self._runner.tune(*trials, problem=self.problem(cols), options={"kernel": self.spec}, winner=winner)


def test_a_config_that_a_new_reference_finds_wrong_takes_its_fellows_along_until_the_edit_is_undone(service, tmp_path):
    old, new = Shift(service, tmp_path), Shift(service, tmp_path, REFERENCE.replace("+", "-"))
    won, _, failed = old.tune(0, 1), old.tune(0, 1, cols=10), new.tune(0, status="wrong")
    with pytest.raises(NotFound, match=f"changed, and then job {failed.id} saw a config of job {won.id} give a wrong"):
        service.api.best(old.problem())
    assert service.http.get("/api/v1/source?op=shift&rows=4&cols=8").status_code == 404
    assert [each["problem"]["cols"] for each in service.http.get("/api/v1/dispatch").json()["entries"]] == [10]
    assert service.api.best(old.problem(12)).config == {"MODE": 1}
    assert len(service.api.retest(RetestRequest()).job_ids) == 2
    service.submit(old.problem(4), kernel=old.spec)
    best = service.api.best(old.problem())
    assert (best.config, best.stale) == ({"MODE": 0}, False)


@pytest.mark.parametrize("edit", ["", "// edited"])
def test_an_operation_with_nothing_left_to_borrow_is_a_miss(service, tmp_path, edit):
    Shift(service, tmp_path).tune(0)
    (later := Shift(service, tmp_path, edit=edit)).tune(0, status="wrong")
    for cols, reason in ((8, "no config is left"), (10, "has not been tuned")):
        with pytest.raises(NotFound, match=reason):
            service.api.best(later.problem(cols))


def test_a_config_that_fails_with_an_edited_source_gives_way_to_the_next(service, tmp_path):
    first, second, third = (Shift(service, tmp_path, edit=edit) for edit in ("", "// 2", "// 3"))
    first.tune(0, 1), second.tune(0, status="wrong")
    service.submit(third.problem(4), kernel=third.spec)
    best = service.api.best(first.problem())
    assert (best.config, best.stale) == ({"MODE": 1}, True)


@pytest.mark.parametrize(("status", "served"), [("wrong", 2), ("crashed", 2), ("compile_error", 1)])
def test_a_built_in_config_that_fails_after_an_upgrade_gives_way_to_the_next(service, status, served):
    service.runner().tune(final(1, 50.0), final(2, 51.0))
    service.runner(digests={"tiled": "v2"}).tune(trial(1, status=status, kernel_digest="v2"), winner=None)
    assert service.api.best(GEMM).config == {"X": served}
    service.runner().claim()
    assert service.api.best(GEMM).config == {"X": 1}
