"""The manual's links lead somewhere, its index is whole, and its first three guides stay short."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).resolve().parents[1]
INDEX = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def links(page):
    """Yield each link within the project as its file and its anchor."""
    prose = re.sub(r"`[^`\n]*`|^ {4}.*", "", FENCED.sub("", page.read_text()), flags=re.MULTILINE)
    for target in re.findall(r"\]\(([^)\s]+)\)", prose):
        if not re.match(r"\w+:", target):
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """Yield the anchors of the page's headings, spelt as GitHub spells them."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", re.sub(r"\]\([^)]*\)", "", heading).strip().lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    assert set(PAGES) - {file for file, _ in links(INDEX)} - {INDEX, ROOT / "README.md"} == set()


def test_a_first_result_a_kernel_and_a_model_take_under_3000_words():
    guides = [page for page in PAGES if page.stem in ("first-result", "your-kernel", "pytorch")]
    assert 0 < sum(len(page.read_text().split()) for page in guides) < 3000
