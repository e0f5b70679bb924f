import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.harness import serving

PATIENCE_MS = 90_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with serving(f"sqlite:///{tmp_path_factory.mktemp('web') / 'tilewright.db'}", lease_s=600) as service:
        yield service


@pytest.fixture
def service(shared_service):
    shared_service.clear()
    return shared_service


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs `chromium` on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as it:
        yield it


@contextmanager
def watched_tab(browser, **settings):
    """It fails on a console error or warning that is not in its `allowed`, and on a request to another host."""
    errors, hosts = [], set()
    with browser.new_context(permissions=["clipboard-read"], **settings) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        context.on("weberror", lambda error: errors.append(error.error.message))
        context.on("request", lambda request: hosts.update(re.findall(r"^https?://([^/]*)", request.url)))
        tab = context.new_page()
        tab.allowed = []
        yield tab
        assert [each for each in errors if not any(word in each for word in tab.allowed)] == []
        assert hosts == {tab.url.split("/")[2]}


@pytest.fixture
def page(browser):
    with watched_tab(browser) as tab:
        yield tab


@pytest.fixture
def tab(browser, service):
    """A page whose addresses are relative to the service."""
    with watched_tab(browser, base_url=service.url) as tab:
        yield tab


@pytest.fixture
def still(browser, service):
    """Likewise, without scripts, which saves loading Plotly."""
    with watched_tab(browser, base_url=service.url, java_script_enabled=False) as tab:
        yield tab
