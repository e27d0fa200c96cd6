"""Fails if a Markdown file links to a file or a heading that does not exist, or the README omits a page of docs/."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted(ROOT.glob("docs/*.md"))


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors_in(page: Path) -> set[str]:
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_in(page: Path) -> Iterator[tuple[Path, str]]:
    """Each local target, and its anchor or nothing."""
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        yield (page.parent / name).resolve() if name else page, anchor


def faults() -> Iterator[str]:
    for page in (*ROOT.glob("*.md"), *PAGES, *ROOT.glob("examples/*/*.md")):
        for target, anchor in links_in(page):
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                yield f"{page} links to {target}{'#' * bool(anchor)}{anchor}, which does not exist"
    listed = {target for target, _ in links_in(ROOT / "README.md")}
    yield from (f"the README does not list {page}" for page in PAGES if page not in listed)


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
