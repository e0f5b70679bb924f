import csv
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pandas as pd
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
    "markdown with emphasis": "| **M** | N | K | `dtype` | layout |\n|:-|-:|-|-|-|\n"
    "| **48** | *4096* | __64__ | `bf16` | **`nt`** |\n|7|8|9|||",
    "drawn with boxes": "┏━━━┳━━┓\n┃ m ┃ n ┃ k ┃ dtype ┃ layout ┃\n┡━━━╇━━┩\n"
    "│ 48 │ 4096 │ 64 │ bf16 │ nt │\n│ 7 │ 8 │ 9 │ │ │\n└──┴──┘",
    "stacked": "Prefill, 1 GPU\nm,n,k,dtype,layout\n48,4096,64,bf16,nt\n\nDecode at batch 7\nk;n;m\n9;8;7\n",
    "stacked without a gap": "k\tm\tn\tdtype\tlayout\n64\t48\t4096\tbf16\tnt\nSmall\nm\tn\tk\n7\t8\t9\n",
    "a commented header": "# m,n,k,dtype,layout\n48,4096,64,bf16,nt\n# m n k for decoding\n7,8,9,,\n",
    "usual names": "op_name,size_m,size_n,size_k,Precision,layout,time (ms)\n"
    "matmul,48,4096,64,bfloat16,nt,2\ngemm,7,8,9,,,1",
    "a label under a usual name": "op_name,type,m,n,k,layout\nqkv,bf16,48,4096,64,nt\nout,float,7,8,9,nn\n",
    "JSON records": '[{"M": 48, "N": 4096, "K": 64, "dtype": "bf16", "layout": "nt"}, '
    '{"M": 7, "N": 8, "K": 9, "dtype": null}]',
    "gzip": gzip.compress(CLEAN.encode()),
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
    assert read("m,n,k,owner\n1,2,3,vision\n").notes == [
        "ignoring the columns owner",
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


def counts(workload):
    return {entry.problem.key: entry.count for entry in workload.entries}


def test_tables_of_different_operations_can_follow_each_other():
    rows = [
        ["GEMMs"],
        ["m", "n", "k"],
        [1, 2, 3],
        [],
        ["Attention"],
        ["heads", "q_len", "kv_len", "head_dim"],
        [2, 3, 4, 8],
    ]
    rows += [["n"], [100]]
    keys = ["gemm m=1 n=2 k=3", "attention q_heads=2 q_len=3 kv_len=4 head_dim=8", "dot n=100"]
    for content in ("\n".join(",".join(map(str, row)) for row in rows), workbook(only=rows)):
        workload = read(content)
        assert (list(counts(workload)), workload.skipped) == ([f"{key} dtype=f32" for key in keys], [])


def test_rows_above_the_first_header_are_not_lost_unseen():
    assert read("1,2,3\nm,n,k\n4,5,6\n").skipped == ["line 1: it has numbers, but is above the first header"]


@pytest.mark.parametrize("index", [[0, 1], [17, 4], ["up", "down"]])
def test_a_printed_dataframe_begins_each_row_with_its_index(index):
    frame = pd.DataFrame({"M": [24.0, 384.0], "N": [96.0, 32.0], "K": [32.0, 96.0], "Triton": [1.5, None]}, index)
    workload = read(f"matmul-performance:\n{frame}\n")
    assert (list(counts(workload)), workload.skipped) == (
        ["gemm m=24 n=96 k=32 dtype=f32", "gemm m=384 n=32 k=96 dtype=f32"],
        [],
    )


def test_what_pandas_left_out_is_reported():
    frame = pd.DataFrame({"m": range(1, 100), "n": 8, "k": 8})
    assert "m=.." in read(frame.to_string(max_rows=4, show_dimensions=True)).skipped[0]
    with pytest.raises(InvalidInput, match="pandas left columns out"):
        read(frame.assign(batch=2, a=1.5, b=1.5, c=1.5).to_string(max_cols=6))


def test_a_row_with_a_cell_too_many_is_not_taken_to_have_an_index():
    with pytest.raises(InvalidInput, match="5 cells"):
        read("m n k time\n8 16 32 5 ms\n")


@pytest.mark.parametrize(
    "header",
    [
        "B,heads,num_kv_heads,seq_len,head_dim,is_causal,precision",
        "bs,nheads,nheads_k,seqlen,headdim,causal,dtype",
        "Z,H,H_KV,N_CTX,D,Causal,Type",
    ],
)
def test_other_tools_names_for_attention(header):
    assert counts(read(f"{header}\n4,6,2,96,32,True,bf16\n")) == {
        "attention batch=4 q_heads=6 kv_heads=2 q_len=96 kv_len=96 head_dim=32 causal=1 dtype=bf16": 1
    }


@pytest.mark.parametrize(
    ("title", "cell"),
    [("dtpye", "f16"), ("copies", "4"), ("flipped", "true"), ("weights", "bf16"), ("sm_scale", "0.5"), ("form", "NT")],
)
def test_an_unknown_column_that_may_change_the_problem_is_an_error(title, cell):
    text = f"m,n,k,{title}\n1,2,3,{cell}\n"
    with pytest.raises(InvalidInput, match=f"problem: {title}.*--column.*known names are .*head_dim"):
        read(text)
    assert counts(read(text, columns={title: "ignore"})) == {"gemm m=1 n=2 k=3 dtype=f32": 1}


def test_columns_can_be_mapped():
    said = {"Rows": "m", "out features": "n", "in": "k", "copies": "batch"}
    assert counts(read("rows,out_features,in,copies\n1,2,3,4\n", columns=said)) == {
        "gemm m=1 n=2 k=3 batch=4 dtype=f32": 1
    }
    with pytest.raises(InvalidInput, match="cannot stand for 'depth'"):
        read(CLEAN, columns={"k": "depth"})


def test_labels_and_measurements_need_no_mapping():
    workload = read("id,layer,m,n,k,TFLOP/s,time_us,cuBLAS,gain\n7,3,1,2,3,700,12,650,1.25\n")
    assert workload.notes[0] == "ignoring the columns id, layer, TFLOP/s, time_us, cuBLAS, gain"


def test_a_lone_n_in_a_table_of_gemms_is_a_bad_row():
    workload = read("m,n,k\n1,2,3\n,4096,\n")
    assert (len(workload.entries), workload.skipped) == (
        1,
        ["line 3: invalid gemm problem: m is missing; k is missing"],
    )


def test_our_own_json_reads_back():
    first = read("op,m,n,k,expr,shape,count\ngemm,1,2,3,,,28\nelementwise,,,,c = a + b,4x8,2\n")
    printed = [{"problem": each.problem.model_dump(mode="json"), "count": each.count} for each in first.entries]
    assert read(json.dumps(printed, indent=2)).entries == first.entries != []


@pytest.mark.parametrize(
    "document",
    [
        '[{"hidden_size": 64}]',
        '["hidden_size": 1]',
        "[]",
        "[{}]",
        '[{"problem": 3}]',
        '[{"problem": {}}, 3]',
        '{"op": []}',
    ],
)
def test_json_of_another_shape_is_bad_input(document):
    with pytest.raises(InvalidInput):
        read(document)


def test_the_output_of_rocblas_bench_is_column_major():
    text = "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us\nN,N,300,20,100,1,300,0,100,300, 1.5, 4\n"
    text += "rocBLAS info: done\nT,N,50,40,60,1,60,0,64,50, 1.5, 6\n"
    assert list(counts(read(text, dtype="f16"))) == [
        "gemm m=20 n=300 k=100 dtype=f16",
        "gemm m=40 n=50 k=60 layout=nt lda=64 dtype=f16",
    ]
    with pytest.raises(InvalidInput, match="other than gemm and dot"):
        read("N,alpha,incx,incy,rocblas-Gflops,us\n4096,2,1,1,3.5,2\n")


def test_the_output_of_hipblaslt_bench_counts_a_problem_once_for_all_its_solutions():
    header = (
        "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,beta,ldb,ldc,ldd,a_type,b_type,d_type,compute_type,us"
    )
    row = "    N,N,0,3,64,16,32,1,64,0,32,64,64,bf16_r,bf16_r,bf16_r,f32_r,12\n    --Solution index: 300049\n"
    banner = "hipBLASLt version: 100200\nwith 270.6 GB memory, max. SCLK 2200 MHz, max. MCLK 1900 MHz\n"
    workload = read(f"{banner}[0]:{header}\n{row}[1]:{header}\n{row}")
    assert (counts(workload), workload.skipped) == ({"gemm m=16 n=64 k=32 batch=3 dtype=bf16": 1}, [])


def test_leading_dimensions_that_fit_only_column_major_order_ask_for_it():
    with pytest.raises(InvalidInput, match="add a column order"):
        read("transA,transB,M,N,K,lda,ldb,ldc\nN,N,300,20,100,300,100,300\n")


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#####"])
def test_a_spreadsheets_error_in_the_first_column_is_no_comment(cell):
    workload = workloads.read(f"m,n,k\n{cell},8,8\n# 1,2,3\n4,4,4\n".encode(), "file")
    assert (len(workload.entries), [fault[:6] for fault in workload.skipped]) == (1, ["line 2"])


def test_a_default_in_place_of_a_missing_value_is_said():
    workload = workloads.read(b"op,m,n,k,batch,dtype\ndot,,8,,,f32\ngemm,4,4,4,NaN,f32\n", "file")
    assert workload.notes == ["cells without a value take their field's default: batch (first in line 3)"]


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,time,rate\n-,-,,(us),TFLOP/s\n2,3,4,1.5,0.1\n",
        "Trans A,Trans B,M,N,K,alpha,lda,Batch Count\nN,N,3,2,4,1,3,1\n",
        '```json\n[{"m": 2, "n": 3, "k": 4}]\n```\n',
        "rocblas-bench\xa0-m\xa03\xa0-n\xa02\xa0-k\xa04",
    ],
    ids=["units", "retyped titles", "fence", "no-break spaces"],
)
def test_text_that_went_through_a_document(text):
    workload = workloads.read(text.encode(), "file")
    assert ([each.key for each in workload.problems], workload.skipped) == (["gemm m=2 n=3 k=4 dtype=f32"], [])
