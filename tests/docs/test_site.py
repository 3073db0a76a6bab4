"""Builds the manual as a site, and checks its shape and its generated pages."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from docs.hooks import reference

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_manual_has_at_most_24_pages_in_four_parts():
    pages = [page.relative_to(DOCS) for page in DOCS.rglob("*.md")]
    assert len(pages) <= 24
    parts = {page.parts[0] for page in pages}
    assert parts == {"index.md", "tutorial", "guides", "reference", "explanation"}


def test_the_site_builds_strictly_with_its_generated_pages(site):
    assert "DEMUR_MAX_QUEUE_MS" in (site / "reference/commands.html").read_text()
    assert "predict_frame" in (site / "reference/python.html").read_text()


def test_the_site_fetches_nothing_from_elsewhere(site):
    elsewhere = r"""["']?(?:https?:)?//[^\s"')]+"""
    fetch = rf"""(?:\bsrc=|<link[^>]*href=|url\(|@import ){elsewhere}"""
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert len(files) > 24
    assert [url for file in files for url in re.findall(fetch, file.read_text())] == []


@pytest.mark.parametrize("path", reference.PAGES)
def test_the_stored_copy_of_a_generated_page_is_current(path):
    assert (DOCS / path).read_text() == reference.PAGES[path](), "Run `make reference`."
