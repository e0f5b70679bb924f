import socket

import pytest

from tests.cli.commands import write_dot_kernel


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("tune", "name a problem"),
        ("tune conv n=4", "unknown operation 'conv'"),
        ("tune gemm m=0 n=8 k=8", "m=0"),
        ("tune gemm m=8 n=8", "k is missing"),
        ("tune gemm 8 8 8", "expected FIELD=VALUE"),
        ("tune gemm m=8 m=9 n=8 k=8", "m is given twice"),
        ("tune gemm m=8 n=8 k=8 dtype=int3", "dtype=int3"),
        ("tune gemm m=8 n=8 k=8 [/bold]=1", "[/bold] is not a known field"),
        ("tune attention q_heads=6 kv_heads=4 q_len=8 kv_len=8 head_dim=8", "not divisible"),
        ("tune gemm m=300000 n=300000 k=300000 --device cpu", "too big"),
        ("tune dot n=8 --trials 0", "trials=0"),
        ("tune dot n=8 --seconds nan", "seconds=nan"),
        ("tune dot n=8 --search psychic", "psychic"),
        ("tune dot n=8 --family absent", "absent"),
        ("tune dot n=8 --device abacus", "no device here matches 'abacus'"),
        ("tune dot n=8 --kernel absent.toml", "absent.toml"),
        ("tune --workload absent.csv", "absent.csv"),
        ("tune dot n=8 --workload absent.csv", "not both"),
        ("tune dot n=8 --server ftp://localhost", "not a service's address"),
        ("best gemm m=banana n=8 k=8", "m=banana"),
        ("best gemm m=1..8 n=8 k=8", "only `tilewright tune` takes a range"),
        ("tune --workload absent.csv --tokens 1-8", "such as 1..8192"),
        ("jobs 99", "99"),
        ("jobs --cancel", "name the job"),
    ],
)
def test_bad_input_is_named_on_standard_error_with_exit_code_2(call, command, cause):
    code, out, err = call(*command.split(), "--json")
    assert (code, out) == (2, "")
    assert cause in err


def test_a_kernel_for_another_operation_queues_nothing(call, tmp_path):
    code, _, err = call("tune", "gemm m=8 n=8 k=8", "--kernel", write_dot_kernel(tmp_path, [1]))
    assert (code, "written for op = 'dot'" in err) == (2, True)
    assert call("jobs", "--json")[:2] == (0, "[]\n")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("STEP", "expected NAME=VALUE"),
        ("", "lacks STEP"),
        ("STEP=1 STEP=2", "STEP is given twice"),
        ("STEP=1 OTHER=2", "no parameter OTHER"),
        ("STEP=fast", "neither a whole number nor"),
    ],
)
def test_a_malformed_config_is_bad_input_and_queues_nothing(call, tmp_path, config, cause):
    code, _, err = call("tune", "dot n=8", "--kernel", write_dot_kernel(tmp_path, [1]), "--config", config)
    assert (code, cause in err) == (2, True)
    assert call("jobs", "--json")[:2] == (0, "[]\n")


def test_a_lookup_without_a_match_is_a_negative_answer(call):
    assert call("best", "dot", "n=8", "--json")[:2] == (1, "null\n")


def test_a_service_that_is_away_is_not_taken_for_a_negative_answer(call):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        code, _, err = call("best", "dot", "n=8", "--server", f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert (code, "cannot reach the service" in err) == (2, True)


def test_serve_names_a_taken_port(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in shell.run("serve", "--port", taken.getsockname()[1], code=2).err


def test_serve_names_a_file_that_is_no_database(shell, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    assert "cannot open the database" in shell.run("serve", "--port", 0, "--db", f"sqlite:///{notes}", code=2).err
    assert notes.read_text() == "not a database\n" * 100


def test_a_home_may_have_any_name(call, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(home := tmp_path / "what? 100%25 #1"))
    assert call("jobs")[0] == 0
    assert (home / "tilewright.db").is_file()


def test_a_home_that_is_a_file_is_named(call, tmp_path):
    (tmp_path / "home").touch()
    code, _, err = call("jobs")
    assert (code, "TILEWRIGHT_HOME" in err) == (2, True)
