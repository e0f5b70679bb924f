"""A small operation of a user's, as files. Its `where` keeps the probes few."""

SOURCE = """
__kernel void shift(__global const float* x, __global float* y, __global int* signs, int rows, int cols, float by) {
  for (int i = 0; i < rows * cols; i++) y[i] = x[i] + by, signs[i] = x[i] > 0;
#if MODE == 1
  if (cols % 2) y[0] = 0;
#endif
}
"""
FILE = """name = "shift_kernel"
language = "opencl"
source = "shift.cl"
entry = "shift"
args = ["x", "y", "signs", "rows", "cols", "by"]
group = [1]
groups = [1]
where = ["rows <= 4 and cols <= 12"]

[operation]
name = "shift"
sizes = ["rows", "cols"]
scalars = { by = 0.5 }
inputs = { x = "f32[rows, cols]" }
outputs = { y = "f32[rows, cols]", signs = "i32[rows, cols]" }
reference = "shift.py:reference"

[params]
MODE = [0, 1]
"""
REFERENCE = "def reference(x, by):\n    return x + by, x > 0\n"
PROBLEM = ("shift", "rows=4", "cols=8")


def write_shift(folder, reference=REFERENCE, file=FILE):
    """MODE=0 is right, and MODE=1 is wrong where `cols` is odd."""
    for name, text in {"shift.cl": SOURCE, "shift.py": reference, "shift.toml": file}.items():
        (folder / name).write_text(text)
    return folder / "shift.toml"
