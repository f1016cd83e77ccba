"""Self-contained HTML pages. A template in templates/ extends base.html."""

from math import isfinite
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def three_digits(value: float | None) -> str:
    """Three significant digits, or a dash where there is no figure."""
    if value is None or not isfinite(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 99.95 else "0" if value == 0 else f"{value:#.3g}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def render(template: str, **values: Any) -> str:
    """Every value is escaped, unless it is `Markup`."""
    loader = PackageLoader("raycal.report")
    trimmed: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True}
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, **trimmed)
    environment.filters |= {"number": three_digits, "percent": percent, "thousands": "{:,}".format}
    return environment.get_template(template).render(values)
