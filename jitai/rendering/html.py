"""Renders self-contained HTML reports, and defines the chart style that the console shares."""

import math
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
lazy import plotly.graph_objects as go
lazy from plotly.offline import get_plotlyjs

SERIES_COLOURS = ["#176b63", "#d9822b", "#5b6bbf", "#b8467e", "#7a9e2f", "#8a8f8d"]
REFERENCE_LINE_STYLE = {"color": SERIES_COLOURS[-1], "dash": "dot", "width": 1}
FONT_FAMILY = "system-ui, sans-serif"


def create_template_environment(package: str, **options: Any) -> Environment:
    """Create a Jinja environment for `package` that escapes values and rejects undefined names."""
    return Environment(
        loader=PackageLoader(package), autoescape=True, undefined=StrictUndefined, **options
    )


def _format_number(value: float | None, digits: int = 3) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:,.{digits}f}"


def _format_percent(proportion: float) -> str:
    return "–" if math.isnan(proportion) else f"{proportion:.0%}"


def _format_signed_number(value: float) -> str:
    return f"{value:+z.2f}".replace("-", "−")


def _format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else _format_number(value)


_environment = create_template_environment("jitai.rendering")
_environment.filters |= {
    "figure": _format_number,
    "percent": _format_percent,
    "signed": _format_signed_number,
    "p_value": _format_p_value,
}


def render_html_report(template: str, charts: Mapping[str, go.Figure], **variables: Any) -> str:
    """Render `template` as one HTML document that embeds `charts` and Plotly.js."""
    # Each chart's element ID is its name, so that the output is deterministic.
    chart_markup = {name: _render_chart(name, figure) for name, figure in charts.items()}
    library = Markup(get_plotlyjs())
    return _environment.get_template(template).render(
        charts=chart_markup, library=library, **variables
    )


def create_chart(x_title: str, y_title: str, height: int = 380) -> go.Figure:
    """Create an empty figure in the reports' style. `height` is in pixels."""
    return go.Figure(
        layout={
            "template": "simple_white",
            "colorway": SERIES_COLOURS,
            "font": {"family": FONT_FAMILY, "size": 13},
            "height": height,
            "margin": {"l": 60, "r": 20, "t": 20, "b": 50},
            "xaxis_title": x_title,
            "yaxis_title": y_title,
        }
    )


def _render_chart(name: str, figure: go.Figure) -> Markup:
    config = {"displayModeBar": False, "responsive": True}
    return Markup(figure.to_html(config, full_html=False, include_plotlyjs=False, div_id=name))
