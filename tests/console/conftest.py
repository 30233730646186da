"""The console in headless Chromium. Every module here is marked to share one worker, and so one browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.driver import Console
from tests.support.waiting import PATIENCE_S

NAMES = ("chromium", "chromium-browser", "google-chrome")
# Playwright adds those that keep the browser off the network.
FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]


# Not for the session: Playwright keeps an asyncio loop running, under which other tests could not start theirs.
@pytest.fixture(scope="package")
def browser():
    program = next(filter(None, map(shutil.which, NAMES)), None)
    if program is None:
        reason = f"none of {', '.join(NAMES)} is on PATH"
        if os.environ.get("REQUIRE_CHROMIUM") == "1":
            pytest.fail(f"REQUIRE_CHROMIUM is set, but {reason}")
        pytest.skip(reason)
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        # Chromium's sandbox will not start as root.
        chromium = playwright.chromium.launch(executable_path=program, args=FLAGS, chromium_sandbox=os.geteuid() != 0)
        context = chromium.new_context()
        context.set_default_timeout(PATIENCE_S * 1000)
        yield context


@pytest.fixture
def tab(browser):
    """A tab that has loaded nothing. An error in a script or a breach of the content policy fails the test."""
    with browser.new_page() as page:
        console = Console(page)
        yield console
    assert not console.faults


@pytest.fixture
def console(tab, cluster):
    """Logged in as guest on the second member."""
    tab.open(cluster.http_url(1))
    return tab
