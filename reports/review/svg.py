"""Inline SVG: elements, scales and axes. The page's style sheet gives the colours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from markupsafe import Markup

Point = tuple[float, float]


def element(name: str, style: str, *children: str, **attributes: float | str) -> Markup:
    """`style` is its class. Attributes, and children that are not elements, are escaped."""
    texts = {key: f"{value:.1f}" if isinstance(value, float) else value for key, value in attributes.items()}
    listed = Markup().join(Markup(' {}="{}"').format(key.replace("_", "-"), text) for key, text in texts.items())
    return Markup('<{0} class="{1}"{2}>{3}</{0}>').format(name, style, listed, Markup().join(children))


def picture(description: str, width: float, height: float, parts: Iterable[Markup]) -> Markup:
    box = f"0 0 {width:g} {height:g}"
    return element("svg", "plot", *parts, viewBox=box, width=width, role="img", aria_label=description)


def text(words: str, x: float, y: float, style: str = "") -> Markup:
    return element("text", style, words, x=x, y=y)


def line(points: Iterable[Point], style: str) -> Markup:
    return element("polyline", style, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points))


def dot(x: float, y: float, style: str) -> Markup:
    return element("circle", style, cx=x, cy=y, r=4)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[float]
    percent: bool = False
    logarithmic: bool = False

    @classmethod
    def linear(cls, low: float, high: float, *, percent: bool = False) -> "Scale":
        """From round number to round number, around the given range."""
        if high - low <= 1e-3 * max(abs(low), abs(high), 1e-9):
            low, high = low - 0.05 * max(abs(low), 1), high + 0.05 * max(abs(low), 1)
        unit = 10 ** floor(log10((high - low) / 4))
        step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 4.5)
        ticks = [place * step for place in range(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)]
        return cls(ticks[0], ticks[-1], ticks, percent)

    @classmethod
    def decades(cls, low: float, high: float, *, percent: bool = False) -> "Scale":
        first = floor(log10(low) + 1e-9)
        ticks = [10.0**power for power in range(first, max(ceil(log10(high) - 1e-9), first + 1) + 1)]
        return cls(ticks[0], ticks[-1], ticks, percent, logarithmic=True)

    def share(self, value: float) -> float:
        if self.logarithmic:
            return log10(value / self.low) / log10(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def label(self, tick: float) -> str:
        return f"{tick * 100:g}%" if self.percent else f"{tick:g}"


@dataclass(frozen=True)
class Axes:
    x: Scale
    y: Scale
    width: float
    height: float
    left: float = 56
    right: float = 20
    top: float = 26
    bottom: float = 38

    def at(self, x: float, y: float) -> Point:
        across, up = self.width - self.left - self.right, self.height - self.top - self.bottom
        return self.left + self.x.share(x) * across, self.height - self.bottom - self.y.share(y) * up

    def line(self, points: Iterable[Point], style: str) -> Markup:
        return line((self.at(*point) for point in points), style)

    def level(self, y: float, style: str) -> Markup:
        return self.line([(self.x.low, y), (self.x.high, y)], style)

    def upright(self, x: float, style: str) -> Markup:
        return self.line([(x, self.y.low), (x, self.y.high)], style)

    def draw(self, title: str, x_label: str, y_label: str, marks: Iterable[Markup]) -> Markup:
        parts = [text(title, self.left, 14, "title")]
        for tick in self.x.ticks:
            x, y = self.at(tick, self.y.low)
            parts += [self.upright(tick, "grid"), text(self.x.label(tick), x, y + 15, "faint middle")]
        for tick in self.y.ticks:
            x, y = self.at(self.x.low, tick)
            parts += [self.level(tick, "grid"), text(self.y.label(tick), x - 5, y + 4, "faint end")]
        across, up = (self.left + self.width - self.right) / 2, (self.top + self.height - self.bottom) / 2
        parts.append(text(x_label, across, self.height - 6, "faint middle"))
        parts.append(element("text", "faint middle", y_label, transform=f"translate(11 {up:g}) rotate(-90)"))
        return picture(f"{title}. {y_label or 'Each row'} against {x_label}", self.width, self.height, [*parts, *marks])
