"""The report of suites."""

from rlvrambench.render.document import Grid, Part
from rlvrambench.states import SHORT_LABELS
from rlvrambench.suite.suite import Suite
from rlvrambench.text import plural


def suites_report(suites: list[Suite]) -> list[Part]:
    """Each suite's size and fingerprint, and the labels of its tracks."""
    parts: list[Part] = []
    for suite in suites:
        size = f"{plural(len(suite.queries), 'query', 'queries')}, {plural(len(suite.by_task), 'task')}"
        rows = [[track, sum(counts.values()), *counts.values()] for track, counts in suite.counts().items()]
        labels = ["withheld"] if suite.withheld else list(SHORT_LABELS.values())
        parts += [
            f"{suite.name}: {size}, {plural(len(set(suite.setting)), 'setting')}, fingerprint {suite.fingerprint}",
            Grid(["track", "queries", *labels], rows, "lr" + "r" * len(labels)),
        ]
    return parts
