"""Plotly figures as plain dictionaries, which are much faster to build than Plotly's objects."""

import json
from dataclasses import dataclass
from typing import Any

from jitai.rendering.html import FONT_FAMILY, SERIES_COLOURS

ACCENT_COLOUR = SERIES_COLOURS[0]
TEXT_COLOUR, GRID_COLOUR, EPISODE_COLOUR, MUTED_COLOUR = "#1c2725", "#e8edeb", "#a32a1d", "#7c8a86"
AXIS_DEFAULTS = {
    "gridcolor": GRID_COLOUR,
    "zeroline": False,
    "automargin": True,
    "fixedrange": True,
}
type Trace = dict[str, Any]


@dataclass(frozen=True)
class ConsoleFigure:
    """The traces and layout of one chart."""

    data: list[Trace]
    layout: dict[str, Any]

    def to_json(self) -> str:
        """Serialise the figure for Plotly.js, with the console's default layout."""
        layout = {
            "font": {"family": FONT_FAMILY, "size": 12, "color": TEXT_COLOUR},
            "colorway": SERIES_COLOURS,
            "margin": {"l": 40, "r": 10, "t": 10, "b": 30},
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
            **self.layout,
        }
        return json.dumps({"data": self.data, "layout": layout}, separators=(",", ":"), default=str)
