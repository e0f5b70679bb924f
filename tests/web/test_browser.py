"""The dashboard in Chromium. Every test fails on a console error or warning, and on a request to another host."""

import re
import shlex

from playwright.sync_api import expect

from tests.cli.commands import Shell, write_dot_kernel
from tests.service.harness import GEMM, final, trial
from tests.web.reading import BLAS, drawn, sweep
from tilewright.protocol.jobs import SweepRequest


def test_from_the_form_to_a_comparison_with_a_real_runner(page, tmp_path):
    spec = write_dot_kernel(tmp_path, [1, 2, 3])
    kernel = [spec, spec.with_suffix(".cl")]
    (workload := tmp_path / "shapes.csv").write_text("op,n\ndot,4099\ndot,many\n")
    with Shell(tmp_path) as shell:
        _, url = shell.serve()
        page.goto(url)
        page.get_by_role("link", name="New job").click()
        page.get_by_role("link", name="dot").click()
        page.get_by_label("Or your own").set_input_files(kernel)
        page.get_by_label("n", exact=True).fill("-5")
        page.keyboard.press("Enter")
        expect(page.get_by_label("n", exact=True)).to_have_accessible_description(re.compile("greater than"))
        page.get_by_label("n", exact=True).fill("4099")
        page.get_by_role("button", name="Tune").click()
        expect(page.locator("#answer")).to_contain_text("No runner")

        page.evaluate("window.neverReloaded = true")
        shell.start("runner", "--server", url, "--device", "cpu", "--allow-uploaded-kernels")
        expect(page.locator("h1 .badge")).to_have_text("done")
        expect(page.locator("#answer")).to_contain_text("STEP=1")
        assert page.evaluate("window.neverReloaded")
        expect(drawn(page, "finalists")).to_contain_text("1. winner")

        page.locator("#trials tr", has_text="wrong").get_by_role("link").click()
        expect(page.locator("#failure")).to_contain_text("It gave a wrong answer in the check")
        command = shlex.split(page.locator(".snippet pre").inner_text())
        (again,) = shell.run(*command[1:], "--json", code=1).json
        assert (again["trials"]["wrong"], sum(again["trials"].values())) == (1, 1)
        page.go_back()
        page.locator("#trials tr", has_text="compile error").get_by_role("link").click()
        expect(page.locator(".source .blamed")).to_have_text("[bold]oops[/bold];")

        page.get_by_role("link", name="Best configs").click()
        page.get_by_label("n", exact=True).fill("4099")
        page.get_by_role("button", name="Look up").click()
        expect(page.locator("#answer")).to_contain_text(re.compile("exact.*my_dot.*STEP=1", re.DOTALL))
        page.get_by_role("button", name="Copy: curl").click()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert page.request.get(shlex.split(copied)[-1]).json()["config"] == {"STEP": 1}

        write_dot_kernel(tmp_path, [1])
        for name in ("monday", "tuesday"):
            page.goto(f"{url}/new?op=workload")
            page.get_by_label("File", exact=True).set_input_files(workload)
            expect(page.locator("#preview")).to_contain_text("Problems: 1. Calls: 1. Lines skipped: 1.")
            page.get_by_label("Name of the sweep").fill(name)
            page.get_by_label("Or your own").set_input_files(kernel)
            page.get_by_role("button", name="Tune").click()
            expect(page.locator("#answer")).to_contain_text("1 of 1 problems have a winner")
        page.locator("#heading").get_by_role("link", name="Compare").click()
        page.get_by_label("Before", exact=True).select_option(label="sweep 1: monday")
        expect(page.locator("#answer")).to_contain_text("Sweep 2 (tuesday) against sweep 1 (monday)")
        expect(page.locator("#changes tbody .badge")).to_have_text(re.compile("same|inconclusive|faster|slower"))
        expect(drawn(page, "ratios").locator(".scatterlayer .point")).to_have_count(1)


def test_a_live_job_keeps_its_zoom_and_its_url_and_can_be_cancelled(page, service):
    job_id, runner = service.submit(), service.runner()
    lease = runner.claim()
    runner.report(lease, *(trial(x, 100.0 + x) for x in range(1, 11)))
    page.goto(f"{service.url}/jobs/{job_id}")
    plot = drawn(page, "progress")
    whole, box = plot.evaluate("plot => plot.layout.xaxis.range"), plot.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 150, steps=3)
    page.mouse.up()
    page.wait_for_function("() => !document.getElementById('progress').layout.xaxis.autorange")
    zoomed = plot.evaluate("plot => plot.layout.xaxis.range")
    assert whole[0] < zoomed[0] < zoomed[1] < whole[1]
    runner.report(lease, *(trial(x, 100.0 - x) for x in range(11, 21)), first=10)
    page.wait_for_function("() => document.getElementById('progress').data[0].x.length === 20")
    assert plot.evaluate("plot => plot.layout.xaxis.range") == zoomed

    page.locator("#trials").get_by_role("link", name="Tried").focus()
    for order, first in (("ascending", "no. 1"), ("descending", "no. 20")):
        page.keyboard.press("Enter")  # the focus stays on the heading as the table is replaced
        expect(page.locator("#trials th").first).to_have_attribute("aria-sort", order)
        expect(page.locator("#trials td").first).to_have_text(first)
    assert page.url.endswith("?sort=order&descending=1")
    page.go_back()
    expect(page.locator("#trials td").first).to_have_text("no. 1")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1 .badge")).to_have_text("cancelled")


def test_every_page_fits_a_phone_in_both_themes_and_shows_markup_as_text(page, service):
    markup = "<a href='//x.test'>%{y}</a>"
    runner = service.runner()
    for name in ("first", markup):
        sweep(service, runner, name, [50.0, 200.0])
    trials = [trial(0, 50.0 + x, config={"A": x % 3, "B": x // 3}, kernel=markup, max_error=x / 1e6) for x in range(9)]
    job = runner.tune(final(1), *trials, baselines=[BLAS.model_copy(update={"name": markup})])
    (stored, *_) = service.api.trials(job.id).items
    page.set_viewport_size({"width": 375, "height": 700})
    lists = ("/", "/new", "/jobs", "/sweeps", "/devices", "/best?m=64&n=64&k=60", "/sweeps/2", "/devices/1", "/compare")
    for path in (
        *lists,
        f"/compare/history?problem={job.problem}",
        f"/jobs/{job.id}/trials/{stored.id}",
        f"/jobs/{job.id}",
    ):
        page.goto(service.url + path)
        for plot in page.locator(".plot[data-figure]").all():
            drawn(page, plot.get_attribute("id"))
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert page.locator("svg a, a[href^='//']").count() == 0, path
    assert markup in page.locator("#progress .legendtext").all_text_contents()

    page.get_by_role("link", name=markup).first.click()
    page.get_by_label("Across").select_option("A")
    expect(drawn(page, "heat").locator(".xtitle")).to_have_text("A")
    cell = page.locator("#heat .nsewdrag")
    cell.hover(position={"x": 10, "y": 10})
    expect(page.locator("#heat .hovertext")).to_contain_text("A=0 B=2")
    cell.click(position={"x": 10, "y": 10})
    expect(page.locator(".tiles")).to_contain_text("56.00")
    page.go_back()

    paper = drawn(page, "progress").locator(".main-svg").first
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="Switch between light and dark").click()
    expect(paper).to_have_css("background-color", "rgb(23, 27, 34)")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_sweep_is_cancelled_and_deleted_and_a_device_retired(page, service):
    made = service.api.submit_sweep(SweepRequest(name="mistake", problems=[GEMM] * 2))
    service.runner().claim()
    page.goto(f"{service.url}/sweeps/{made.id}")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#heading")).to_contain_text("2 cancelled")
    page.once("dialog", lambda question: question.dismiss())
    page.get_by_role("button", name="Delete").click()
    assert service.api.sweeps().items
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page).to_have_url(f"{service.url}/sweeps")
    assert service.api.jobs().items == []
    page.goto(f"{service.url}/devices/{service.api.devices()[0].id}")
    page.get_by_role("button", name="Retire").click()
    expect(page.locator("h1 .badge")).to_have_text("retired")


def test_counting_and_pruning_old_trials(page, service):
    job = service.runner().tune(trial(1), trial(2), final(3), winner=2)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{service.url}/jobs")
    page.get_by_text("Prune old trials").click()
    page.get_by_label("Jobs that ended more than").fill("0")
    for button, said, left in (("Count", "Would drop 2 trials", 3), ("Prune", "Dropped 2 trials", 1)):
        page.get_by_role("button", name=button).click()
        expect(page.locator("#pruned")).to_contain_text(said)
        assert len(service.api.trials(job.id).items) == left
