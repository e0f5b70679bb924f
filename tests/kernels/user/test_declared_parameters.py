"""A failed run is explained by the arguments that do not fit the kernel's declaration."""

import pytest

from tests.support.operations import FILE, write_shift
from tilewright.kernels.catalog import parse_problem
from tilewright.kernels.user.families.languages import user_family
from tilewright.kernels.user.kernel_file.spec import KernelSpec


def mistakes(folder, old, new):
    spec = KernelSpec.read(write_shift(folder, file=FILE.replace(old, new)))
    spec = spec.model_copy(update={"code": spec.code.replace(old, new)})
    problem = parse_problem({"op": "shift", "rows": 4, "cols": 8, "signature": spec.operation.signature})
    return "\n".join(user_family(spec, problem).mistakes(problem, {"MODE": 0}))


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (
            "int rows",
            "long rows",
            'argument 4 of shift is `long rows`, but args passes "rows", an i32: write "rows:i64"',
        ),
        ("int rows", "const unsigned long long /* a, b */ rows", 'write "rows:i64"'),
        ("float by", "double by", 'write "by:f64"'),
        ("float by", "half by", "declare it as float"),
        ("by = 0.5", "by = 1", "write by = 1.0 in scalars"),
        ('"cols", "by"', '"cols:i64", "by"', 'write "cols:i32"'),
        ('"cols", "by"', '"cols / 1", "by"', 'write "cols / 1:i32"'),
        ('"signs", "rows"', '"rows", "signs"', """passes "signs", a buffer: list args in the kernel's order"""),
        ('"cols", "by"', '"cols"', "int cols, float by), but args has x, y, signs, rows, cols"),
        ("void shift(__global const float*", "void __launch_bounds__(f(1), 2) shift(size_t", "`size_t x`"),
    ],
)
def test_a_mismatch_is_named_with_its_cure(tmp_path, old, new, told):
    assert told in mistakes(tmp_path, old, new)


@pytest.mark.parametrize(
    "new",
    [
        "unsigned rows, uint cols",
        "index_t rows, int cols",
        "SIZES",
        "SIZES(rows, cols)",
        "\n#if WIDE\nlong rows,\n#else\nint rows,\n#endif\nint cols",
    ],
)
def test_nothing_is_said_of_what_fits_or_is_hidden(tmp_path, new):
    assert mistakes(tmp_path, "int rows, int cols", new) == ""
