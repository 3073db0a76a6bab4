"""A page in the system's Chromium, which reaches loopback and files only."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

# As typed on an earlier visit, since the page asks for one where no key gives it.
_TYPED_NAME = """if (location.hostname && localStorage.getItem("demur-reviewer") === null) {
    localStorage.setItem("demur-reviewer", "night shift");
}"""


@contextlib.contextmanager
def browser_page():
    """It fails if the page asks for anything outside, opens a dialog or throws."""
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    faults = []

    def route(request):
        address = urlsplit(request.request.url)
        if address.scheme == "file" or address.hostname == "127.0.0.1":
            request.continue_()
        else:
            faults.append(address.geturl())
            request.abort()

    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=program, args=flags).new_page()
        page.add_init_script(_TYPED_NAME)
        page.route("**/*", route)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error.message))
        yield page
    assert not faults
