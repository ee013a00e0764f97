"""Draw line, bar and radar plots with matplotlib, as SVG elements to inline in a page."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daypart.batch.reporting.content import BarPlot, Column, Estimate, LinePlot, Plot, RadarPlot
from daypart.batch.reporting.terminal import escape_control_characters

# In inches of 72 SVG units. On a 390 px screen, one unit is then about one pixel.
_WIDTH, _BAR_HEIGHT, _LEGEND_LINE_HEIGHT = 4.6, 0.5, 0.21
_MARKERS = "os^Dv"
_SERIES_COLORS = [f"#fe000{index}" for index in range(8)]
_TEXT, _MUTED, _GRID = "#fe0010", "#fe0011", "#fe0012"
# matplotlib draws in placeholder colors, which become page.css's light or dark variables.
_CSS_VARIABLES = {_TEXT: "text", _MUTED: "muted", _GRID: "border"} | {
    color: f"series-{index}" for index, color in enumerate(_SERIES_COLORS)
}
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "daypart",
    "text.parse_math": False,
    "font.size": 11,
    "lines.markersize": 5,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-9, 9),
    "grid.color": _GRID,
    "text.color": _TEXT,
    **dict.fromkeys(["axes.labelcolor", "xtick.color", "ytick.color"], _MUTED),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size", "axes.linewidth"], 0),
}
_BASELINE_STYLE: dict[str, Any] = {"color": _MUTED, "linestyle": ":", "linewidth": 1.25}

type Tooltips = dict[str, list[str]]  # an artist's gid to one text for each of its marks


def render_svg(plot: Plot) -> Markup:
    """Render `plot` as an `<svg>` element in which labels are escaped, selectable text."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(figsize=(_WIDTH, 3.2), layout="constrained")
        axes = figure.add_subplot(polar=isinstance(plot, RadarPlot))
        match plot:
            case RadarPlot():
                tooltips = _draw_radar(axes, plot)
            case LinePlot():
                tooltips = _draw_lines(axes, plot)
            case BarPlot():
                figure.set_figheight(_BAR_HEIGHT * len(plot.bars) + (0.55 if plot.label else 0.35))
                tooltips = _draw_bars(axes, plot)
        _add_legend(figure, axes)
        for artist in axes.get_children():
            artist.set(clip_on=False, in_layout=artist in (axes.xaxis, axes.yaxis))
        figure.savefig(document := io.StringIO(), format="svg")
    return _convert_to_inline_svg(document.getvalue(), plot.title, tooltips)


def _draw_lines(axes: Axes, plot: LinePlot) -> Tooltips:
    positions: Sequence[Any] = plot.x
    if names := [_truncate_label(name, 18) for name in plot.x if isinstance(name, str)]:
        positions, step = range(len(names)), math.ceil(len(names) / 12)
        axes.set_xticks(positions[::step], names[::step])
        if len(names[::step]) * max(map(len, names)) > 36:
            axes.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
    axes.set(xlabel=_truncate_label(plot.x_label), ylabel=_truncate_label(plot.y_label))
    axes.grid(False, axis="x")
    tooltips = _draw_series(axes, plot, positions)
    if plot.baseline:
        axes.axhline(plot.baseline[1], label=f" {plot.baseline[0]}", **_BASELINE_STYLE)
    return tooltips


def _draw_radar(axes: Any, plot: RadarPlot) -> Tooltips:
    angles = np.linspace(0, 2 * math.pi, len(plot.x), endpoint=False).tolist()
    axes.set(theta_offset=math.pi / 2, theta_direction=-1, ylim=(0, 1), yticks=[0.5, 1])
    axes.set_xticks(angles, [_truncate_label(str(name), 18) for name in plot.x], fontsize=10)
    for angle, label in zip(angles, axes.get_xticklabels(), strict=True):
        label.set_horizontalalignment(
            ["center", "left", "right"][np.sign(round(9 * np.sin(angle)))]
        )
    axes.tick_params("x", pad=-2)
    tooltips = _draw_series(axes, plot, angles)
    for line in axes.lines:
        color = line.get_color()
        axes.fill(*line.get_data(), facecolor=(color, 0.07), edgecolor=color, linewidth=1.5)
    return tooltips


def _draw_series(axes: Axes, plot: LinePlot, positions: Sequence[float]) -> Tooltips:
    """Draw a line for each series. Markers differ too, for readers who can't rely on color."""
    tooltips = {}
    for index, (name, values) in enumerate(plot.series.items()):
        color, marker = _SERIES_COLORS[index % len(_SERIES_COLORS)], _MARKERS[index % len(_MARKERS)]
        # The space keeps a name that starts with "_" in the legend.
        axes.plot(positions, values, color=color, marker=marker, label=f" {name}", gid=str(index))
        points = zip(plot.x, values, strict=True)
        tooltips[str(index)] = [f"{name}, {x}: {y:.4g}" for x, y in points if math.isfinite(y)]
    return tooltips


def _draw_bars(axes: Axes, plot: BarPlot) -> Tooltips:
    """Put each name and value above its bar, which leaves the bars the full width."""
    column, tooltips = Column(plot.label, plot.format), {}
    for row, (name, value) in enumerate(plot.bars.items()):
        bar = value if isinstance(value, Estimate) else Estimate(value)
        label = _truncate_label(name, 42)
        for x, text, alignment in (0, label, "left"), (1, column.text(bar), "right"):
            axes.text(x, row - 0.28, text, ha=alignment, transform=axes.get_yaxis_transform())
        if math.isfinite(bar.value):
            axes.barh(row, bar.value, 0.36, color=_SERIES_COLORS[0], alpha=0.6, gid=str(row))
            tooltips[str(row)] = [f"{name}: {column.text(bar)} {column.format_interval(bar)}"]
        if math.isfinite(bar.low + bar.high):
            axes.plot([bar.low, bar.high], [row, row], "|-", color=_TEXT, linewidth=1.25)
    axes.set(xlabel=_truncate_label(plot.label, 48), yticks=[], ylim=(len(plot.bars) - 0.6, -0.7))
    axes.locator_params("x", nbins=5)
    if plot.baseline:
        axes.axvline(plot.baseline[1], label=f" {plot.baseline[0]}", **_BASELINE_STYLE)
    return tooltips


def _add_legend(figure: Figure, axes: Axes) -> None:
    """Add a legend below `axes`, and increase the height of `figure` to hold it."""
    handles, names = axes.get_legend_handles_labels()
    if not handles:
        return
    labels = [textwrap.fill(_truncate_label(name[1:], 120), 40) for name in names]
    column_count = max(1, 50 // (max(map(len, labels)) + 7))
    line_count = math.ceil(sum(label.count("\n") + 1 for label in labels) / column_count)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_HEIGHT * line_count + 0.15)
    options = {"frameon": False, "fontsize": 10, "columnspacing": 1, "ncols": column_count}
    figure.legend(handles, labels, loc="outside lower center", **options)


def _truncate_label(text: str, max_length: int = 34) -> str:
    text = escape_control_characters(text)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _convert_to_inline_svg(document: str, title: str, tooltips: Tooltips) -> Markup:
    """Add tooltips and the page's colors, and drop what only a standalone SVG file needs."""
    root = ElementTree.fromstring(document)
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        element.attrib.pop("clip-path", None)
        if style := element.get("style"):
            style = re.sub(r"#fe00\d\d", lambda color: f"var(--{_CSS_VARIABLES[color[0]]})", style)
            element.set("style", re.sub(r"font-family:[^;]*;?", "", style))
    for group in list(root.iter("g")):
        texts = tooltips.get(group.attrib.pop("id", ""), [])
        for mark, text in zip(list(group.iter("use")) or [group], texts, strict=False):
            ElementTree.SubElement(mark, "title").text = escape_control_characters(text)
    label = escape_control_characters(title)
    svg = ElementTree.Element(
        "svg", {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": label}
    )
    svg.extend(root.findall("g"))
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
