"""Matplotlib axes that end as inline SVG, in the page's own font and colours, so that dark mode and print work."""

import io
import re
from typing import Any

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator
from matplotlib.transforms import IdentityTransform

PERCENT = FuncFormatter(lambda value, _: f"{value * 100:g}%")
PLAIN = FuncFormatter(lambda value, _: f"{value:g}")

# Each stands in for the style sheet's variable of that name.
COLOURS = {
    name: f"#00000{place}" for place, name in enumerate(("ink", "faint", "rule", "paper", "blue", "orange", "pass"), 1)
}
_STYLES: dict[str, dict[str, Any]] = {
    "before": {"color": COLOURS["faint"], "linewidth": 1.6, "dashes": (3, 2)},
    "after": {"color": COLOURS["blue"], "linewidth": 2.2},
    "other": {"color": COLOURS["faint"]},
    "chance": {"color": COLOURS["ink"], "linewidth": 1, "dashes": (1, 3)},
    "band": {"color": COLOURS["pass"], "alpha": 0.15, "linewidth": 0},
    "forgotten": {"color": COLOURS["orange"], "alpha": 0.5, "fill": True},
    "held-out": {"color": COLOURS["ink"], "linewidth": 1.2},
    "leader": {"color": COLOURS["faint"], "linewidth": 0.6},
    "whisker": {"color": COLOURS["rule"], "linewidth": 3},
}
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "rescind"}
FONT_SIZE = 11


def style(name: str) -> dict[str, Any]:
    """The keyword arguments of a mark. In the page it has the name as its class."""
    return {**_STYLES[name], "gid": f"class:{name}"}


def new_axes(title: str, x_label: str, y_label: str, width: float, height: float, left: float = 56) -> Axes:
    """Sizes are in the page's pixels, as are the axes' display coordinates."""
    figure = Figure((width / 72, height / 72), dpi=72, frameon=False)
    axes = figure.add_axes((left / width, 40 / height, 1 - (left + 22) / width, 1 - 66 / height), frameon=False)
    axes.set_title(title, loc="left", y=1, fontsize=FONT_SIZE + 1, fontweight="bold", color=COLOURS["ink"])
    axes.set_xlabel(x_label, fontsize=FONT_SIZE, color=COLOURS["faint"])
    axes.set_ylabel(y_label, fontsize=FONT_SIZE, color=COLOURS["faint"])
    # Fixed places spare the measuring of every label, which is most of a small plot's time.
    axes.xaxis.set_label_coords(left + (width - left - 22) / 2, 18, IdentityTransform())
    axes.yaxis.set_label_coords(14, 40 + (height - 66) / 2, IdentityTransform())
    axes.tick_params(length=0, pad=6, labelsize=FONT_SIZE, labelcolor=COLOURS["faint"])
    axes.locator_params(nbins=4, min_n_ticks=3, steps=(1, 2, 5, 10))
    axes.grid(color=COLOURS["rule"], linewidth=0.6)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PLAIN)
    return axes


def as_svg(axes: Axes) -> Markup:
    """Matplotlib escapes all text."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    figure: Any = axes.figure
    with rc_context(_SETTINGS):
        figure.savefig(
            drawn := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    body = drawn.getvalue().partition("</defs>")[2]
    body = re.sub(r'<g id="(?:class:)?(.+?)(?:_\d+)?"', r'<g class="\1"', body)
    body = re.sub(r'(?<=style=")[^"<]*', _in_page_style, body)
    description = f"{axes.get_title('left')}. {axes.get_ylabel() or 'Each row'} against {axes.get_xlabel()}"
    start = Markup('<svg class="plot" viewBox="0 0 {0:g} {1:g}" width="{0:g}" role="img" aria-label="{2}">')
    return start.format(*figure.bbox.size, description) + Markup(body)


def _in_page_style(found: re.Match[str]) -> str:
    declarations = re.sub(r"font-family: [^;]*;?", "", found[0])
    for name, colour in COLOURS.items():
        declarations = declarations.replace(colour, f"var(--{name})")
    return declarations
