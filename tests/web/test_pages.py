import html
import json
import re

import pytest

from tests.service.harness import CPU, GEMM, final, serving, trial
from tilewright.protocol.jobs import SweepRequest
from tilewright.protocol.results import Baseline, Conditions, Failure, Progress
from tilewright.web import wording


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with serving(f"sqlite:///{tmp_path_factory.mktemp('web') / 'tilewright.db'}", lease_s=600) as service:
        yield service


@pytest.fixture
def service(shared_service):
    shared_service.clear()
    return shared_service


def page(service, path):
    reply = service.http.get(path)
    assert reply.status_code == 200
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    return reply.text.replace("\u00a0", " ")


def traces(text):
    figure = json.loads(html.unescape(re.search(r'data-figure="([^"]*)"', text)[1]))
    return {trace["name"]: trace for trace in figure["data"]}


def test_empty_pages_say_what_to_run(service):
    assert "tilewright tune" in page(service, "/jobs")
    assert f"tilewright runner --server {service.url}<" in page(service, "/devices")
    assert "tilewright runner" in page(service, "/")
    for path in ("/jobs/1", "/jobs?sweep=1"):
        reply = service.http.get(path)
        assert (reply.status_code, "There is no" in reply.text) == (404, True)


def test_a_finished_job_shows_its_evidence(service):
    screened = [trial(1, 300.0), trial(2, status="wrong", check="exact"), trial(3, 90.0), trial(4, 95.0)]
    job = service.runner().tune(
        *screened,
        final(3, 80.0, checks=["halos"]),
        final(4, 81.0),
        winner=4,
        ties=[5],
        baselines=[Baseline(name="blas", samples_us=[100.0], median_us=100.0, interval_us=(99.0, 101.0))],
        conditions=Conditions(noisy=["other work"], sm_clock_mhz=(1700, 1980), cpu_load=0.5),
    )
    text = page(service, f"/jobs/{job.id}")
    for fact in ("80.00 µs", "79.00 – 81.00 µs", "1.25×", "halos", "other work", "X=4", "it was wrong", "1980 MHz"):
        assert fact in text
    assert 'data-live="no"' in text
    drawn = traces(text)
    assert (drawn["finalist"]["x"], drawn["finalist"]["y"]) == ([3, 4], [80.0, 81.0])
    assert (drawn["best screened so far"]["y"], drawn["failed"]["x"]) == ([300.0, 90.0, 90.0], [2])
    assert drawn["blas"]["y"] == [100.0, 100.0]
    assert "1.25×" in page(service, "/")


def test_a_job_is_live_from_the_queue_to_its_end(service):
    job_id = service.submit()
    assert "no runner is there yet" in page(service, f"/jobs/{job_id}")
    runner = service.runner()
    lease = runner.claim()
    assert "Starting" in page(service, f"/jobs/{job_id}")
    runner.report(lease, trial(1, status="crashed"))
    assert "it was crashed" in page(service, f"/jobs/{job_id}")
    progress = Progress(phase="searching", fraction=0.25, elapsed_s=2, best_us=42.0)
    runner.report(lease, *(trial(x, 40.0 + x) for x in range(2, 22)), first=1, progress=progress)
    text = page(service, f"/jobs/{job_id}")
    assert all(fact in text for fact in ('data-live="yes"', "best so far 42.00 µs", "page 1 of 2"))
    assert "61.00 µs" not in text
    assert "61.00 µs" in page(service, f"/jobs/{job_id}?page=99")


def test_users_text_stays_text(service):
    markup = '<b title="x">bold</b>'
    sweep = service.api.submit_sweep(SweepRequest(name=markup, problems=[GEMM], device=markup))
    runner = service.runner(CPU.model_copy(update={"name": markup, "model": markup}), driver=markup)
    wrong = trial(2, status="wrong", failure=Failure(message=f"{markup}\n{markup}", check=markup, problem=markup))
    runner.finish(runner.claim(), final(1, kernel=markup, checks=[markup]), wrong, winner=0, reason=markup)
    for path in ("/", "/devices", f"/jobs?sweep={sweep.id}", f"/jobs/{sweep.job_ids[0]}"):
        text = page(service, path)
        assert "<b " not in text
        assert "&lt;b title=" in text
    assert traces(text)["finalist"]["text"][0].startswith("&lt;b ")


def test_every_asset_is_served_from_here(service):
    text = page(service, f"/jobs/{service.runner().tune(final(1)).id}")
    addresses = set(re.findall(r'(?:src|href)="([^"]*)"', text))
    assert "/static/plotly/plotly.min.js" in addresses
    for address in addresses:
        assert re.match("/(?!/)", address)
        assert service.http.get(address).status_code == 200


def test_a_log_is_headed_by_its_first_error():
    assert wording.headline("Compilation started\nk.cl:5: error: no such name\nfailed") == "k.cl:5: error: no such name"


@pytest.mark.parametrize(
    ("time_us", "shown"), [(5.2, "5.20 µs"), (812.04, "812.0 µs"), (1392.4, "1,392 µs"), (25_000, "25.00 ms")]
)
def test_times_have_sensible_digits(time_us, shown):
    assert wording.duration(time_us).replace("\u00a0", " ") == shown
