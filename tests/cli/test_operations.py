"""`new`, `check` and `tune --t1`."""

import json

import pytest

from tests.support.operations import FILE, PROBLEM, REFERENCE, write_shift

KERNEL = """
__kernel void vector_add(__global float* c, __global const float* a, __global const float* b, int n) {
  const int i = get_global_id(0);
  if (i < n) c[i] = a[i] + (MODE == 1 ? -b[i] : b[i]);
}
"""


def write_t1(folder, fill="Random", **more):
    def vector(name, access):
        filled = {"FillType": fill if access == "ReadOnly" else "Constant", "FillValue": 1.0}
        return {"Name": name, "Type": "float", "MemoryType": "Vector", "AccessType": access, "Size": 1000, **filled}

    parameters = [
        {"Name": "block_size_x", "Type": "int", "Values": "[2**i for i in range(3, 6)]", "Default": 8},
        {"Name": "MODE", "Type": "int", "Values": "[1, 0]", "Default": 0},
    ]
    kernel = {"Language": "OpenCL", "KernelName": "vector_add", "KernelFile": "add.cl", "GlobalSizeType": "OpenCL"}
    kernel |= {"GlobalSize": {"X": "1000"}, "LocalSize": {"X": "block_size_x"}, **more}
    count = {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": 1000}
    kernel["Arguments"] = [vector("c", "WriteOnly"), vector("a", "ReadOnly"), vector("b", "ReadOnly"), count]
    space = {"TuningParameters": parameters, "Conditions": [{"Expression": "block_size_x < 16"}]}
    (folder / "add.cl").write_text(KERNEL)
    (path := folder / "add.json").write_text(json.dumps({"ConfigurationSpace": space, "KernelSpecification": kernel}))
    return path


def test_a_new_kernel_passes_its_checks_and_nothing_is_overwritten(call, tmp_path):
    assert call("new", tmp_path / "my-op", "--language", "opencl")[0] == 0
    code, out, _ = call("check", tmp_path / "my-op.toml", "rows=8", "--json")
    verdict = json.loads(out)
    assert (code, verdict["status"], verdict["problem"]["rows"], verdict["problem"]["cols"]) == (0, "ok", 8, 1024)
    code, _, err = call("new", tmp_path / "my-op", "--language", "opencl")
    assert (code, "exists already" in err) == (2, True)


@pytest.mark.parametrize("name", ["random", "numpy", "tilewright"])
def test_a_new_kernel_hides_no_python_module(call, tmp_path, name):
    code, _, err = call("new", tmp_path / name, "--language", "opencl")
    assert (code, f"my_{name}" in err, list(tmp_path.glob(f"{name}.*"))) == (2, True, [])


def test_check_names_an_argument_of_the_wrong_type(call, tmp_path):
    code, out, _ = call("check", write_shift(tmp_path, file=FILE.replace("by = 0.5", "by = 1")), *PROBLEM, "--json")
    assert (code, "write by = 1.0 in scalars" in json.loads(out)["failure"]["message"]) == (1, True)


def test_check_names_the_size_at_which_a_config_is_wrong(call, tmp_path):
    code, out, _ = call("check", write_shift(tmp_path), *PROBLEM, "--config", "MODE=1")
    assert code == 1
    assert "shape: shift rows=1 cols=1" in out
    assert not (tmp_path / "home" / "tilewright.db").exists()


def test_a_table_is_tuned_looked_up_without_the_file_and_goes_stale_with_its_reference(call, tmp_path):
    kernel = write_shift(tmp_path)
    (table := tmp_path / "shapes.csv").write_text("rows,cols\n4,8\n")
    assert call("tune", "--workload", table, "--kernel", kernel, "--check-only")[0] == 0
    assert json.loads(call("best", "--workload", table, "--json")[1])[0]["best"]["config"] == {"MODE": 0}
    assert "leaves out shift_kernel" in " ".join(call("export", "pack", "-o", tmp_path / "pack")[2].split())
    suggested = " ".join(call("best", *PROBLEM, "by=2", "--warm")[2].split())
    assert "`tilewright tune shift rows=4 cols=8 by=2.0 dtype=f32 --kernel FILE.toml --warm`" in suggested
    assert "Tuning always needs that file" in " ".join(call("tune", *PROBLEM)[2].split())
    write_shift(tmp_path, REFERENCE + "# edited\n")
    assert json.loads(call("best", *PROBLEM, "--kernel", kernel, "--json")[1])["stale"]

    assert call("jobs", 1, "--delete")[0] == 0
    code, _, err = call("best", *PROBLEM)
    assert (code, "unless the operation has a stored job" in " ".join(err.split())) == (2, True)
    assert call("best", *PROBLEM, "--kernel", kernel)[0] == 1


def test_a_cpu_refuses_to_tune_for_energy(call):
    code, _, err = call("tune", "dot", "n=8", "--objective", "energy", "--device", "cpu")
    assert (code, "cannot measure energy" in err) == (2, True)


def test_a_t1_file_without_a_reference_gets_a_weaker_verdict(call, tmp_path):
    code, out, err = call("tune", "--t1", write_t1(tmp_path), "--check-only", "--json")
    (job,) = json.loads(out)
    assert (code, job["best"]["config"], job["trials"]["wrong"]) == (0, {"block_size_x": 8, "MODE": 0}, 1)
    assert "agreement with a stated config (weaker)" in job["best"]["checks"]
    assert "weaker" in job["warnings"][0]
    assert "only compared with block_size_x=8 MODE=0" in err


def test_a_reference_config_lies_in_the_space(call, tmp_path):
    code, _, err = call("tune", "--t1", write_t1(tmp_path), "--reference-config", "block_size_x=7")
    assert (code, "block_size_x=7, which is none of its values: 8, 16, 32" in " ".join(err.split())) == (2, True)


def test_a_t1_reference_argument_decides(call, tmp_path):
    answer = {"Name": "zeros", "TargetName": "c", "FillType": "Constant", "FillValue": 0}
    code, out, _ = call(
        "tune", "--t1", write_t1(tmp_path, "Constant", ReferenceArguments=[answer]), "--check-only", "--json"
    )
    assert (code, json.loads(out)[0]["best"]["config"]["MODE"]) == (0, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"KernelFile": "none.cl"}, "cannot read"),
        ({"Language": "Vulkan"}, "Language"),
        ({"fill": "Generator"}, "FillType Generator"),
        ({"LocalSize": {"X": "__import__('os').getpid()"}}, "__import__"),
    ],
)
def test_a_mistake_in_a_t1_file_is_named(call, tmp_path, changes, message):
    code, _, err = call("tune", "--t1", write_t1(tmp_path, **changes))
    assert (code, message in err) == (2, True), err
