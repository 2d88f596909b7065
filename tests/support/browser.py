"""Headless Chromium that can reach nothing but 127.0.0.1."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.programs import program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    executable = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()
