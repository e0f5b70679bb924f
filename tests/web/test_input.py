"""In Chromium: what the user typed or chose is read rightly, and is never lost."""

import json
import re

from playwright.sync_api import expect

from tests.service.harness import GPU, trial
from tests.support.operations import write_shift
from tests.web.reading import sweep

MODEL = {"model_type": "llama", "num_hidden_layers": 2, "dtype": "bfloat16"}


def test_thousands_separators_are_read_rightly_or_called_ambiguous(tab, service, tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(MODEL))
    tab.goto("/new?op=workload")
    tab.get_by_label("File", exact=True).set_input_files(config)
    tab.get_by_label("Tokens").fill("1,024")
    tab.get_by_label("Context length").fill("8,192")
    expect(tab.locator("#preview")).to_contain_text("q_len=1024 kv_len=8192")
    expect(tab.locator("#preview")).not_to_contain_text("m=24 ")
    tab.get_by_label("Tokens").fill("8,192")
    expect(tab.get_by_label("Tokens")).to_have_accessible_description(re.compile("8,192 is ambiguous"))

    tab.goto("/new?op=elementwise&expr=c=a")
    tab.get_by_label("shape").fill("8,192")
    tab.keyboard.press("Enter")
    expect(tab.get_by_label("shape")).to_have_accessible_description(re.compile("8,192 is ambiguous"))
    tab.get_by_label("shape").fill("4,096")
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(f"{service.url}/jobs/1")
    assert service.api.job(1).problem.shape == (4096,)
    tab.goto("/best?op=dot&n=8,192")
    expect(tab.locator("#answer h2")).to_contain_text("dot n=8192")


def test_a_mended_file_is_previewed_again_and_one_click_queues_it(tab, service, tmp_path):
    (path := tmp_path / "shapes.csv").write_text("op,n\ndot,8\n")
    tab.goto("/new?op=workload")
    tab.get_by_label("File", exact=True).set_input_files(path)
    expect(tab.locator("#preview")).to_contain_text("Problems: 1.")
    path.write_text(json.dumps(MODEL))
    tab.get_by_label("File", exact=True).set_input_files(path)
    expect(tab.locator("#preview")).to_contain_text("attention")

    tab.get_by_label("Tokens").press_sequentially("16")
    tab.get_by_role("button", name="Tune").hover()
    with tab.expect_response(lambda reply: reply.url.endswith("/preview")):
        tab.mouse.down()
    tab.mouse.up()
    expect(tab).to_have_url(f"{service.url}/sweeps/1")
    lines = service.api.sweep_summary(1).lines
    assert {layer.tokens for line in lines for layer in line.layers} == {16}
    assert lines[0].layers[0].model_dump() == {"name": "self_attn.q_proj + k_proj + v_proj", "tokens": 16, "count": 2}


def test_a_new_operation_is_queued_from_its_files_and_later_without_them(tab, service, tmp_path):
    write_shift(tmp_path)
    tab.goto("/new")
    tab.get_by_role("link", name="your own").click()
    tab.get_by_label("Its files").set_input_files(list(tmp_path.glob("shift.*")))
    tab.get_by_label("Sizes").fill("rows=4")
    tab.keyboard.press("Enter")
    expect(tab.get_by_label("Sizes")).to_have_accessible_description(re.compile("cols is missing"))
    tab.get_by_label("Sizes").fill("rows=4, cols=8")
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_contain_text("shift rows=4 cols=8")
    tab.goto("/new?op=shift&rows=2&cols=2")
    tab.get_by_role("button", name="Tune").click()
    expect(tab).to_have_url(f"{service.url}/jobs/2")
    assert service.api.job(2).kernel == "shift_kernel"


def test_where_keeps_every_value_and_its_text_while_the_job_runs(tab, service):
    job_id, runner = service.submit(), service.runner()
    lease = runner.claim()
    runner.report(lease, *(trial(x, status="wrong" if x == 4 else "ok") for x in range(1, 7)))
    tab.goto(f"/jobs/{job_id}")
    where, chips = tab.get_by_label("Where"), tab.locator("#filters .chip")
    where.fill("X=2 x=4")
    where.blur()
    runner.report(lease, trial(7), first=6)
    expect(chips.first).to_have_text("all 7")
    expect(where).to_have_value("X=2 x=4")
    where.press("Enter")
    expect(chips).to_have_text(["all 2", "failed 1", "ok 1", "wrong 1"])
    for text, said in (("Y=1", "there is no parameter Y, only X"), ("X=9", "X was never 9, only 1, 2, 3")):
        where.fill(text)
        where.press("Enter")
        expect(where).to_have_accessible_description(re.compile(said))

    tab.locator("#answer h3").select_text()
    where.blur()
    runner.report(lease, trial(8), first=7)
    expect(tab.locator("#paused")).to_contain_text("while its text is selected")
    tab.evaluate("getSelection().removeAllRanges()")
    expect(tab.locator("#answer")).to_contain_text("8 configs")
    expect(tab.locator("#paused")).to_be_hidden()


def test_a_verdict_filter_ends_with_its_comparison(tab, service):
    runner = service.runner(GPU)
    for name, time_us in (("monday", 1000.0), ("tuesday", 1000.0), ("wednesday", 2000.0)):
        sweep(service, runner, name, [time_us])
    tab.goto("/compare?verdict=slower")
    tab.get_by_label("After", exact=True).select_option(label="sweep 2: tuesday")
    expect(tab.locator("#changes tbody strong")).to_have_text("+0.0%")
    assert "verdict" not in tab.url
    tab.goto("/compare?after=sweep:2&verdict=slower")
    expect(tab.locator("#changes .chip[aria-current]")).to_have_text("all 1")
