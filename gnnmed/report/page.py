"""Self-contained HTML pages, in which users' text is always escaped."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gnnmed.report import words


def _image(content: str | bytes) -> str:
    """SVG or PNG as an address. In an `img`, no script of an SVG's can run."""
    kind, data = ("svg+xml", content.encode()) if isinstance(content, str) else ("png", content)
    return f"data:image/{kind};base64,{b64encode(data).decode()}"


_pages = Environment(
    loader=PackageLoader("gnnmed.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_pages.globals["words"] = words
_pages.filters |= {
    "figure": words.number,
    "percent": words.percent,
    "span": words.span,
    "count": lambda value: f"{round(value):,}",
    "image": _image,
}


def render(template: str, **values: Any) -> str:
    """Fill a template from `templates/`. A whole page extends `page.html`."""
    return _pages.get_template(template).render(values)
