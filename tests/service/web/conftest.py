import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api import trained
from tests.service.web.browsing import HOLDOUT

_DISABLED = ["background-networking", "component-update", "sync", "quic"]
_SCREEN = {"width": 1280, "height": 720}


@pytest.fixture(scope="session")
def models(api, dataset_id):
    """A model for each task."""
    return {
        target: trained(api, dataset_id=dataset_id, target=target, validation=HOLDOUT)
        for target in ("left", "mood", "spend")
    }


# Not session-scoped, because Playwright runs an event loop in this thread until it stops.
@pytest.fixture(scope="module")
def tab(server):
    """Shared by a module's tests, because each new one starts its own processes."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in _DISABLED]

        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        opened = browser.new_page(base_url=server.url)
        opened.set_default_timeout(60_000)
        yield opened
        browser.close()


@pytest.fixture
def page(tab, server):
    """Fails on a script's error, a breach of the page's policy, or a request to another host."""
    faults = []

    def check_message(message):
        if message.type == "error" and "responded with a status of 4" not in message.text:
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith((server.url, "blob:")):
            faults.append(request.url)

    checks = {"pageerror": faults.append, "console": check_message, "request": check_request}
    tab.context.clear_cookies()
    if tab.url.startswith(server.url):
        tab.evaluate("sessionStorage.clear()")
    tab.set_viewport_size(_SCREEN)
    tab.emulate_media(color_scheme="light")
    for event, check in checks.items():
        tab.on(event, check)
    yield tab
    tab.unroute_all()
    for event, check in checks.items():
        tab.remove_listener(event, check)
    assert not faults
