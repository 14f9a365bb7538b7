"""Write the HTML reference of the public API to build/api, from the docstrings."""

from pathlib import Path

import pdoc

import burstsharp

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent / "build" / "api"
PUBLIC_MODULES = (
    "burstsharp",
    "burstsharp.capture.phone",
    "burstsharp.report",
    "burstsharp.research",
    "burstsharp.simulation",
)


def main() -> None:
    """Generate the reference, and print the path of its index page."""
    # pdoc reads a module's `__dict__`, which lacks the names that the package imports lazily.
    vars(burstsharp).update({name: getattr(burstsharp, name) for name in burstsharp.__all__})
    pdoc.render.configure(docformat="google")
    pdoc.pdoc(*PUBLIC_MODULES, output_directory=OUTPUT_DIRECTORY)
    print(OUTPUT_DIRECTORY / "index.html")


if __name__ == "__main__":
    main()
