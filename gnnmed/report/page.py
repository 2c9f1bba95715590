"""Self-contained HTML pages, in which users' text is always escaped."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_pages = Environment(
    loader=PackageLoader("gnnmed.report"), autoescape=True, undefined=StrictUndefined
)
_pages.filters["figure"] = lambda value: "–" if value is None else f"{value:.3f}"
_pages.filters["image"] = lambda svg: (
    "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
)


def render(template: str, **values: Any) -> str:
    """Fill a template from `templates/`. Each extends `page.html`."""
    return _pages.get_template(template).render(values)
