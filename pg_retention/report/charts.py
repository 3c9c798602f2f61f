"""Small SVG charts of one figure over days. The scale always starts at zero."""

from collections.abc import Callable, Mapping
from datetime import date

from pg_retention.report.markup import Html, tag

_WIDTH, _HEIGHT = 340, 120
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 334, 8, 100


def chart(
    title: str,
    values: Mapping[date, int],
    span: tuple[date, date],
    *,
    bars: bool = False,
    spell: Callable[[int], str] = "{:,}".format,
) -> Html:
    first, last = span
    step = (_RIGHT - _LEFT) / ((last - first).days + 1)
    most = max(values.values(), default=0)
    points = {
        day: (
            round(_LEFT + ((day - first).days + 0.5) * step, 1),
            round(_BOTTOM - (_BOTTOM - _TOP) * value / (most or 1), 1),
        )
        for day, value in sorted(values.items())
    }
    tips = {day: f"{day}: {spell(value)}" for day, value in values.items()}
    marks = _bars(points, tips, step) if bars else _line(points, tips)
    axes = (
        tag("path", d=f"M{_LEFT} {_TOP}H{_RIGHT}M{_LEFT} {_BOTTOM}H{_RIGHT}", class_="axis"),
        tag("text", spell(most) if most else "", x=_LEFT - 5, y=_TOP + 4, text_anchor="end"),
        tag("text", "0", x=_LEFT - 5, y=_BOTTOM + 3, text_anchor="end"),
        tag("text", first if first < last else "", x=_LEFT, y=_HEIGHT - 5),
        tag("text", last, x=_RIGHT, y=_HEIGHT - 5, text_anchor="end"),
    )
    picture = tag(
        "svg", *axes, *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title
    )
    return tag("figure", tag("figcaption", title), picture)


def _bars(
    points: Mapping[date, tuple[float, float]], tips: Mapping[date, str], step: float
) -> list[Html]:
    width = round(min(max(step * 0.8, 0.6), 24), 1)
    marks = []
    for day, (x, y) in points.items():
        # A small day beside a large one must still show.
        height = round(max(_BOTTOM - y, 1), 1)
        place = {"x": round(x - width / 2, 1), "y": round(_BOTTOM - height, 1)}
        marks.append(tag("rect", tag("title", tips[day]), width=width, height=height, **place))
    return marks


def _line(points: Mapping[date, tuple[float, float]], tips: Mapping[date, str]) -> list[Html]:
    latest = max(points)
    return [
        tag("polyline", points=" ".join(f"{x},{y}" for x, y in points.values())),
        tag("circle", tag("title", tips[latest]), cx=points[latest][0], cy=points[latest][1], r=3),
    ]
