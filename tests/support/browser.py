"""Chromium, which can reach nothing but this machine."""

import contextlib

from support.frameworks import library
from support.servers import program

SCREENS = {
    "laptop": {"viewport": {"width": 1366, "height": 768}},
    "phone": {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True},
}


@contextlib.contextmanager
def started_browser():
    library("playwright")
    from playwright.sync_api import sync_playwright

    quiet = "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield chromium
        chromium.close()


def fits(page, selector="html"):
    return page.locator(selector).evaluate(
        "e => e.scrollWidth <= Math.min(e.clientWidth, screen.width)"
    )
