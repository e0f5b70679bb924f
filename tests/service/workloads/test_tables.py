import csv
import io
from pathlib import Path

import openpyxl
import pytest

from tilewright import InvalidInput
from tilewright.service import workloads

SHARED = Path(__file__).resolve().parents[4] / "shared"
CLEAN = "op,m,n,k,dtype,layout\ngemm,48,4096,64,bf16,nt\ngemm,7,8,9,f32,nn\n"
KEYS = ["gemm m=48 n=4096 k=64 layout=nt dtype=bf16", "gemm m=7 n=8 k=9 dtype=f32"]

SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "    "),
    "spaces after commas": CLEAN.replace(",", " , "),
    "markdown": "|op|m|n|k|dtype|layout|\n|--|--:|-|-|-|-|\n| gemm | 48 | 4096 | 64 | bf16 | nt |\n|gemm|7|8|9|||\n",
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252 title": ("Größen für März\n" + CLEAN).encode("cp1252"),
    "capitals": CLEAN.upper(),
    "48.0": CLEAN.replace("48", "48.0"),
    "decimal comma": CLEAN.replace(",", ";").replace("48", "48,00"),
    "thousands": CLEAN.replace("4096", '"4,096"'),
    "thousands points": CLEAN.replace(",", ";").replace("4096", "4.096"),
    "scientific": CLEAN.replace("4096", "4.096E+03"),
    "title and empty rows": "Shapes, of m and n;v2,,,,,\n,,,,,\n\n" + CLEAN.replace("nt\n", "nt\n,,,,,\n\n# next\n"),
    "empty cells": CLEAN.replace("gemm,7,8,9,f32,nn", ",7,8,9,,"),
    "extra columns": ',Layer,M,N,K,,Data Type,Layout,Note\n0,qkv,48,4096,64,,bfloat16,NT,"a,\nb"\n1,o,7,8,9\n',
    "two tables joined": CLEAN + CLEAN,
    "transposes": "M,N,K,A Transpose,B Transpose,dtype\n48,4096,64,N,T,bf16\n7,8,9,false,0,fp32\n",
    "column-major": "m,n,k,trans_a,trans_b,order,dtype\n4096,48,64,T,N,col,bf16\n7,8,9,N,N,row,f32\n",
}


def read(content, **options):
    return workloads.read(content if isinstance(content, bytes) else content.encode(), "shapes", **options)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_people_save_them_read_like_clean_ones(spelling):
    workload = read(SPELLINGS[spelling])
    assert ([problem.key for problem in workload.problems], workload.skipped) == (KEYS, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("gemm,0,8,8,f32,nn", "m=0"),
        ("gemm,banana,8,8,f32,nn", "m=banana"),
        ("gemm,8.5,8,8,f32,nn", "m=8.5"),
        ("gemm,8,,8,f32,nn", "n is missing"),
        ("gemm,8,8,8,int3,nn", "dtype=int3"),
        ("conv,8,8,8,f32,nn", "unknown operation 'conv'"),
        ("gemm,4,096,8,8,f32,nn", "7 cells"),
        ("gemm,2.000,8,8,f32,nn", "could be 2 or 2000"),
        ("gemm,1.05E+06,8,8,f32,nn", "rounded"),
    ],
)
def test_a_bad_row_is_named_by_line_and_cause_and_the_rest_is_kept(row, cause):
    workload = read("A title\n\n" + CLEAN.replace("nt\n", f"nt\n{row}\n"))
    assert [problem.key for problem in workload.problems] == KEYS
    (skipped,) = workload.skipped
    assert skipped.startswith("line 5: ")
    assert cause in skipped


def test_a_row_of_totals_is_no_problem():
    workload = read("layer,m,n,k\nqkv,1,2,3\nout,4,5,6\nTotal,5,7,9\n")
    assert (len(workload.problems), workload.skipped) == (2, ["line 4: it is a row of totals"])


def test_operations_can_share_a_table():
    workload = read("n;heads;seq_len;head_dim;softcap;incx\n100;;;;;−2\n;8;64;32;30,5;\n")
    assert [problem.key for problem in workload.problems] == [
        "dot n=100 incx=-2 dtype=f32",
        "attention q_heads=8 q_len=64 kv_len=64 head_dim=32 softcap=30.5 dtype=f32",
    ]


def test_what_is_ignored_or_assumed_is_said():
    assert read("m,n,k,dtpye\n1,2,3,f16\n").notes == [
        "ignoring the columns dtpye",
        "rows without a dtype are taken as f32: 1",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("1,2,3\n", "no header"),
        (bytes(range(256)), "no header"),
        ("m,n,k\n", "no valid problem"),
        ("m,n,k\n0,1,1\n", "line 2: .*m=0"),
        ("m,n,k,M\n1,2,3,4\n", "two columns stand for m"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6,x\n', "line 2: a quote is never closed"),
    ],
)
def test_a_file_without_problems_is_refused_with_the_cause(content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content)


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(InvalidInput, match="limit of 64 MiB"):
        read(b"x" * (workloads.MAX_FILE_BYTES + 1))
    with pytest.raises(InvalidInput, match="limit of 50,000 lines"):
        read("n\n" + "1\n" * 50_000)


@pytest.mark.skipif(not (SHARED / "suites").is_dir(), reason="the suites are not beside the checkout")
def test_every_row_of_the_suites_is_a_problem():
    for path in (SHARED / "suites").glob("*.csv"):
        assert len(read(path.read_bytes()).problems) == len(path.read_text().splitlines()) - 1


def test_equal_problems_add_up_their_counts():
    workload = read("m;n;k;Calls;dtype\n1;2;3;1.200;\n4;5;6;;\n1;2;3;5,0;half\n1;2;3;0;\n1;2;3;2,5;\n", dtype="fp16")
    assert [(each.problem.key, each.count) for each in workload.entries] == [
        ("gemm m=1 n=2 k=3 dtype=f16", 1205),
        ("gemm m=4 n=5 k=6 dtype=f16", 1),
    ]
    assert [line.partition(" is")[0] for line in workload.skipped] == ["line 5: a count", "line 6: a count"]


def test_every_sheet_of_a_workbook_is_read():
    first = [["Shapes"], [], [None, "M", "N", "K", "dtype", "B Transpose"], [None, 48.0, 4096, "64", "bf16", True]]
    workload = read(workbook(one=first, notes=[["to do"]], two=[["m", "n", "k"], [7, 8, 9], [4.096, 8, 9]]))
    assert [problem.key for problem in workload.problems] == KEYS
    assert workload.skipped[0].startswith("sheet two, line 3: invalid gemm problem: m=4.096")
    with pytest.raises(InvalidInput, match=r"cannot be read as an \.xlsx"):
        read(workbook(one=first)[:500])


@pytest.mark.skipif(not (SHARED / "workloads").is_dir(), reason="the workloads are not beside the checkout")
def test_the_public_workloads():
    def shared(name):
        data = (SHARED / "workloads" / f"{name}.csv").read_bytes()
        return read(data), list(csv.DictReader(data.decode().splitlines()))

    deepbench, _ = shared("deepbench_gemm")
    assert (deepbench.problems[0].key, sum(each.count for each in deepbench.entries)) == (
        "gemm m=16 n=1760 k=1760 dtype=f32",
        248,
    )
    layers, rows = shared("llm_gemm")
    assert sum(each.count for each in layers.entries) == sum(int(row["calls_per_forward"]) for row in rows)
    assert (
        shared("flash_attention_bench")[0].problems[0].key
        == "attention batch=32 q_heads=32 q_len=512 kv_len=512 head_dim=64 dtype=f16"
    )
    ggml, rows = shared("ggml_flash_attn_ext")
    quantised = [line for line, row in enumerate(rows, 2) if "q" in row["type_k"] + row["type_v"]]
    assert [int(each.split(":")[0][5:]) for each in ggml.skipped if "quantised" in each] == quantised
    assert sum(each.count for each in ggml.entries) + len(ggml.skipped) == 1924
    for name in ("llm_models", "flash_attention_test_lengths"):
        with pytest.raises(InvalidInput, match="no valid problem"):
            shared(name)
