"""Follows the links as a reader of the repository would. test_site.py covers the built site."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
BESIDE_THE_README = [ROOT / name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md")]
PAGES = [ROOT / "README.md", *BESIDE_THE_README, *MANUAL]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    """Returns the anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Yields each relative link's file and anchor."""
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path if path else page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def linked_from(page):
    return {page, *(path for path, _ in links(page))}


def test_the_readme_links_to_every_page():
    assert set(PAGES) <= linked_from(ROOT / "README.md")


def test_the_index_links_to_every_page_of_the_manual():
    assert set(MANUAL) <= linked_from(ROOT / "docs/index.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_benchmark_and_deployment_file_that_a_page_names_exists(page):
    text = page.read_text()
    paths = re.findall(r"`((?:deploy|examples)/[\w./-]+)`", text)
    paths += [f"benchmarks/{name}" for name in re.findall(r"-m benchmarks\.(\w+)", text)]
    missing = [
        path for path in paths if not (ROOT / path).exists() and not (ROOT / f"{path}.py").exists()
    ]
    assert missing == []
