"""Self-contained HTML pages from the templates. Every value is escaped unless a template marks it safe."""

import re
from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tagspark.report.style import CSS_VARIABLES


def _inline_svg(svg: str) -> Markup:
    """Make a plot from `render_svg` follow the page's theme, and give page.css its natural width."""
    for colour, variable in CSS_VARIABLES.items():
        svg = re.sub(f"(?<=fill: ){colour}|(?<=stroke: ){colour}", f"var({variable})", svg)
    return Markup(re.sub(r' width="([^"]+)"', r'\g<0> style="--width: \1"', svg, count=1))


_ENVIRONMENT = Environment(
    loader=PackageLoader("tagspark.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["inline_svg"] = _inline_svg
_ENVIRONMENT.filters["base64"] = lambda content: b64encode(content).decode()


def render_page(template_name: str, /, **context: Any) -> bytes:
    return _ENVIRONMENT.get_template(template_name).render(**context).encode()
