"""The Matplotlib style of every plot, and SVG rendering."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from cycler import cycler
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

DARK_GREY = "#1f2733"
MEDIUM_GREY = "#667085"
LIGHT_GREY = "#cdd3dc"
# Okabe and Ito's colour-blind-safe palette.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", DARK_GREY)
_GRID_GREY, _WHITE = "#edf0f4", "#ffffff"
CSS_VARIABLES = {
    DARK_GREY: "--text",
    MEDIUM_GREY: "--muted",
    LIGHT_GREY: "--border",
    _GRID_GREY: "--line",
    _WHITE: "--page",
}
"""The variable of page.css that replaces each neutral colour in a page."""

_RC_PARAMS = {
    # Emit text elements: the viewer's fonts cover every script, and `$` in a tag must not start mathtext.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "tagspark",
    "font.size": 10,
    "text.color": DARK_GREY,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.edgecolor": LIGHT_GREY,
    "axes.labelcolor": MEDIUM_GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "grid.color": _GRID_GREY,
    "xtick.color": LIGHT_GREY,
    "ytick.color": LIGHT_GREY,
    "xtick.labelcolor": MEDIUM_GREY,
    "ytick.labelcolor": MEDIUM_GREY,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.8,
}


@contextmanager
def create_figure(width: float = 9, height: float = 3.6) -> Iterator[Figure]:
    """Yield a figure of this size in inches. The style applies only inside the block: render it there."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        # Matplotlib's own font only measures the text, so a missing glyph is harmless.
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height))
        FigureCanvasSVG(figure)
        yield figure


def render_svg(figure: Figure) -> str:
    """Return a deterministic `<svg>` element, valid both as a file and inline in HTML."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    document = buffer.getvalue()
    return document[document.index("<svg") :]
