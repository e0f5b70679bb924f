"""A user's operation with real parts: the service, a remote runner, REST lookups, and the dashboard in Chromium."""

import httpx
from playwright.sync_api import expect

from tests.cli.commands import Shell
from tests.support.operations import FILE, PROBLEM, REFERENCE, write_shift
from tests.web.reading import drawn


def test_from_a_file_through_a_remote_runner_to_the_dashboard(page, tmp_path):
    kernel, asked = write_shift(tmp_path), {"op": "shift", "rows": 4, "cols": 8}
    with Shell(tmp_path) as shell:
        _, url = shell.serve()
        http = shell.enter_context(httpx.Client(base_url=f"{url}/api/v1", trust_env=False))
        shell.start("runner", "--server", url, "--device", "cpu", "--allow-uploaded-kernels")
        (job,) = shell.run("tune", *PROBLEM, "--kernel", kernel, "--seconds", 2, "--server", url, "--json").json
        best = http.get("/best", params=asked).json()
        assert (best["match"], best["config"], best["stale"]) == ("exact", {"MODE": 0}, False)
        assert http.get("/best", params=asked | {"cols": 10}).json()["match"] == "nearest"
        assert http.get("/best", params=asked | {"cols": 13}).status_code == 404  # its `where` excludes that
        assert http.get("/best", params=asked | {"by": 2}).status_code == 404
        assert "kernel void shift" in http.get("/source", params=asked).text
        assert http.get("/dispatch").json()["entries"][0]["call"]

        page.goto(f"{url}/jobs/{job['id']}")
        expect(page.locator("h1")).to_contain_text("shift rows=4 cols=8")
        expect(page.locator("#answer")).to_contain_text("float64 reference")
        drawn(page, "progress")
        page.get_by_role("link", name="History").click()
        expect(page.locator("main")).to_contain_text("shift_kernel")
        page.goto(f"{url}/best?op=shift&rows=4&cols=8")
        expect(page.locator("main")).to_contain_text("shift_kernel")
        for path in ("/", "/jobs", "/devices/1", "/jobs/1/trials/1", "/new?op=shift"):
            assert page.goto(url + path).ok, path

        # A changed reference makes the verdict stale, and this one fails the job without blaming a config.
        write_shift(tmp_path, REFERENCE.replace("x + by", "x + oops"))
        failing = shell.start("tune", *PROBLEM, "--kernel", kernel, "--server", url, "--json")
        assert failing.process.wait(timeout=120) == 2
        (job,) = failing.json
        assert (job["state"], sum(job["trials"].values()), "NameError" in job["reason"]) == ("failed", 0, True)
        assert "reference of shift" in http.get("/best", params=asked).json()["stale_reason"]

        # Another signature under the same name starts with no results.
        write_shift(tmp_path, file=FILE.replace("i32", "u32"))
        shell.run("best", *PROBLEM, "--kernel", kernel, "--server", url, code=1)
