"""A desk runs at desktop width on SQLite, and at phone width on PostgreSQL with two workers."""

import contextlib

import pytest

from support import labelled
from support import onnx_members as members
from support.browser import browser_page
from support.desk import Desk
from support.server import Server


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page


@pytest.fixture(scope="module")
def clinic(new_journal, tmp_path_factory):
    root = tmp_path_factory.mktemp("clinic")
    url = new_journal()
    labelled.ungated(root / "two", classes="benign,malignant")
    labelled.ungated(root / "marked", classes="<b>no</b>,yes")
    graphs = [members.linear([[-1, 0, slope], [0, 0, 0], [0, 0, 0]], [0, 0, 0]) for slope in (1, 2)]
    members.bundle(graphs, root / "three", "logits", classes="benign,cyst,malignant")
    with Server("serve", root, "--journal", url, workers=2 - url.startswith("sqlite")) as server:
        server.journal = url
        yield server


@pytest.fixture
def page(browser, new_journal, request):
    is_phone = request.node.callspec.params["new_journal"] == "postgres"
    browser.set_viewport_size({"width": 375 if is_phone else 1280, "height": 720})
    yield browser
    browser.goto("about:blank")


@pytest.fixture
def desk(page, clinic):
    with contextlib.ExitStack() as opened:

        def open_desk(model="two", cases=3, **options):
            desk = Desk(page, clinic, model, cases, **options)
            opened.callback(page.unroute, "**/v1/**")
            opened.callback(page.unroute, "**/reviews?*")
            opened.callback(desk.catch_up)
            return desk

        yield open_desk
