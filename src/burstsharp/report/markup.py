"""An HTML builder that escapes every string unless it is marked as `Markup`."""

from html import escape

from burstsharp.report.text import escape_control_characters

_VOID_ELEMENTS = {"img", "input", "meta"}  # The HTML standard gives these no content and no end tag.


class Markup(str):
    """A string of trusted HTML, which is inserted without escaping."""


def render_element(name: str, /, *children: object, **attributes: object) -> Markup:
    """Render the element `<name attributes>children</name>`, escaping all but `Markup` children.

    In an attribute's name, trailing underscores are dropped and the others become hyphens: `class_` gives
    `class`, and `aria_label` gives `aria-label`.
    """
    attribute_text = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape_text(value)}"' for key, value in attributes.items()
    )
    start_tag = f"<{name}{attribute_text}>"
    return Markup(start_tag if name in _VOID_ELEMENTS else f"{start_tag}{join_markup(*children)}</{name}>")


def join_markup(*children: object) -> Markup:
    """Concatenate `children`, escaping those that are not `Markup`."""
    return Markup("".join(child if isinstance(child, Markup) else _escape_text(child) for child in children))


def _escape_text(value: object) -> str:
    """Return `str(value)` with control characters and HTML metacharacters escaped."""
    return escape(escape_control_characters(str(value)))
