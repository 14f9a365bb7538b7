"""Check the manual's relative links and anchors, and the code pointers in equations.md.

Run it as `python docs/check_links.py`. It prints each broken reference, and exits with 1 if there is any.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

ROOT = Path(__file__).resolve().parent.parent
PAGE_PATTERNS = ("*.md", "docs/*.md", "src/burstsharp/models/*.md")


def read_prose(page: Path) -> str:
    """Return the text of a Markdown page without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page: Path) -> set[str]:
    """Return the anchors that GitHub derives from the headings of a Markdown page."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page: Path) -> Iterator[str]:
    """Yield the relative links of a page whose file or anchor does not exist."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield link


def find_broken_pointers(page: Path) -> Iterator[str]:
    """Yield the dotted names in the last column of a page's equation table that cannot be imported."""
    for cell in re.findall(r"^\| (?:Eq|Section|Algorithm).*\|(.+)\|$", read_prose(page), flags=re.MULTILINE):
        for name in re.findall(r"`([\w.]+)`", cell):
            try:
                resolve_name(f"burstsharp.{name}")
            except ImportError, AttributeError:
                yield name


def main() -> int:
    """Print each broken reference, and return the exit status."""
    pages = sorted(page for pattern in PAGE_PATTERNS for page in ROOT.glob(pattern))
    failures = [(page, link) for page in pages for link in find_broken_links(page)]
    equations_page = ROOT / "docs" / "equations.md"
    failures += [(equations_page, name) for name in find_broken_pointers(equations_page)]
    for page, reference in failures:
        print(f"{page.relative_to(ROOT)}: {reference} does not resolve")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
