from dataclasses import replace

import pytest

from tests.kernels import revisions
from tilewright.kernels.gemm.sycl.packed import PackedGemm
from tilewright.kernels.revisions import declared


@pytest.mark.parametrize("family", revisions.families().values(), ids=lambda family: family.name)
def test_a_revision_is_declared_for_the_source_and_the_plans_as_they_are(family):
    present = {"revision": family.digest, "source": family.source_digest, "plans": revisions.plans_digest(family)}
    assert declared().get(family.name) == present, revisions.__doc__


def test_a_changed_launch_plan_needs_a_new_declaration():
    class Doubled(PackedGemm):
        def launches(self, problem, config, device):
            plan = super().launches(problem, config, device)
            return replace(plan, launches=plan.launches * 2)

    assert revisions.plans_digest(Doubled()) != revisions.plans_digest(PackedGemm())


def test_an_edited_source_is_another_revision_with_no_declaration():
    class Edited(PackedGemm):
        source = replace(PackedGemm.source, text=PackedGemm.source.text + "\n")

    assert Edited().digest not in (PackedGemm().digest, declared()[Edited.name]["revision"])
