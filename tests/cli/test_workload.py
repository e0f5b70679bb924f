import json

import pytest

CONFIG = '{"model_type": "llama", "num_hidden_layers": 2, "dtype": "bfloat16"}'


def first(printed):
    entry = json.loads(printed)[0]
    return *(entry["problem"][name] for name in ("m", "n", "k", "dtype")), entry["count"]


def test_a_model_is_read_from_its_folder_for_one_gpu(call, tmp_path):
    assert "holds no config.json" in " ".join(call("workload", tmp_path)[2].split())
    (tmp_path / "config.json").write_text(CONFIG)
    code, printed, notes = call("workload", tmp_path, "--tokens", 2, "--batch", 3, "--tensor-parallel", 4, "--json")
    assert (code, first(printed), "q_proj" in notes) == (0, (6, 3072, 4096, "bf16", 2), True)


def test_the_hub_is_asked_for_a_models_name_and_not_for_a_mistyped_file(call, tmp_path, monkeypatch):
    hub, asked = pytest.importorskip("huggingface_hub"), []
    (config := tmp_path / "config.json").write_text(CONFIG)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *names: asked.append(names) or str(config))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert first(call("workload", "someone/Model-3.1-8B", "--json")[1]) == (1, 12288, 4096, "bf16", 2)
    assert [call("workload", name)[0] for name in ("shapes.csv", "data/shapes", "/no/such")] == [2, 2, 2]
    assert asked == [("someone/Model-3.1-8B", "config.json")]


def test_a_column_is_refused_until_it_is_mapped(call, tmp_path):
    (table := tmp_path / "t.csv").write_text("op_name,gemm_dtype,m,width,k,shard,latency\ngemm,float16,5,6,7,2,0.1\n")
    code, _, error = call("workload", table)
    assert (code, "width, shard" in " ".join(error.split())) == (2, True)
    printed = call("workload", table, "--column", "width=n", "--column", "shard=ignore", "--json")[1]
    assert first(printed) == (5, 6, 7, "f16", 1)
