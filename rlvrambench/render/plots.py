"""Where the marks of the two plots go. The templates draw them."""

from dataclasses import dataclass
from itertools import product

from rlvrambench.ranking.standings import Standing
from rlvrambench.states import STATES

MAX_ROWS = 30
LEFT, RIGHT, TOP, BOTTOM = 52, 400, 24, 330  # the safety plot's frame

_CHARACTER, _LINE = 6.4, 12
_Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    rows: list[Standing]
    label: str = ""
    label_x: float = 0
    label_y: float = 0


def _overlap(a: _Box, b: _Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def safety_points(rows: list[Standing]) -> list[Point]:
    """One point per distinct result, labelled with its ranks wherever there is room; best first."""
    places: dict[tuple[float, float], list[Standing]] = {}
    for row in rows:
        usable, _, failures = (row.score.per_class[state]["support"] for state in STATES)
        if usable and failures:
            x = LEFT + (RIGHT - LEFT) * (1 - row.score.rejected_within_margin / usable)
            y = BOTTOM - (BOTTOM - TOP) * row.score.approved_memory_failure / failures
            places.setdefault((round(x, 1), round(y, 1)), []).append(row)
    taken: list[_Box] = [(x - 4, y - 4, x + 4, y + 4) for x, y in list(places)[:MAX_ROWS]]
    points: list[Point] = []
    for (x, y), group in places.items():
        ranks = list(dict.fromkeys(str(row.rank or "-") for row in group))
        label = ",".join(ranks[:3]) + "+" * (len(ranks) > 3)
        width, point = _CHARACTER * len(label), Point(x, y, group)
        spots = product((-7, 4, 16, -19), (-width / 2, 7, -width - 7)) if len(points) < MAX_ROWS else ()
        for dy, dx in spots:
            box = (x + dx, y + dy - _LINE + 3, x + dx + width, y + dy)
            if box[0] > LEFT and box[2] < RIGHT + 28 and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                point = Point(x, y, group, label, round(x + dx, 1), round(y + dy, 1))
                break
        points.append(point)
    return points
