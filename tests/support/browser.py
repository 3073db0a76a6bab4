"""A page in the system's Chromium, which reaches loopback and files only."""

import contextlib
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

_OUTSIDE = re.compile(r"^(?!file:|https?://127\.0\.0\.1(:\d+)?/)")
# As typed on an earlier visit, since the page asks for one where no key gives it.
_TYPED_NAME = """if (location.hostname && localStorage.getItem("demur-reviewer") === null) {
    localStorage.setItem("demur-reviewer", "night shift");
}"""


@contextlib.contextmanager
def browser_page():
    """It fails if the page asks for anything outside, opens a dialog or throws."""
    # The shell is Chromium without the window around a page, which costs more than the page.
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not program:
        pytest.skip("needs chromium-headless-shell or chromium")
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=program, args=flags).new_page()
        page.add_init_script(_TYPED_NAME)
        page.route(_OUTSIDE, refuse)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error.message))
        yield page
    assert not faults
