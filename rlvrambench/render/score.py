"""The report of score."""

from collections.abc import Collection, Sequence

from rlvrambench.render.document import Grid, Heading, Part, Verbatim, figure, interval_text, narrow, shorten
from rlvrambench.scoring.breakdown import group_names
from rlvrambench.scoring.metrics import METRICS, Metric
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.scoring.score import Score
from rlvrambench.scoring.summary import Summary
from rlvrambench.states import SHORT_LABELS, STATES
from rlvrambench.text import plural, squash

EACH_SETTING = "These scores count each setting once, and not each query:"
EACH_QUERY = "A suite on its own counts each query:"

_NAME_WIDTH = 22  # what the other columns leave of 80
_TABLES = (
    ("accuracy", "macro_f1"),
    ("approved_memory_failure", "approved_memory_failure_bound", "rejected_within_margin", "net_benefit"),
    ("peak_mae_mib", "peak_bias_mib", "brier"),
)
_OVERALL_MATRIX = "The counts are queries, but precision, recall and F1 count each setting once."
_OVERALL_GROUPS = (
    "Here each group's scores and errors count each setting once, so they differ from those of a suite or a track "
    "on its own, which counts each query. The counts are queries."
)


def score_report(score: Score, by: Sequence[str] = (), *, verbose: bool = False) -> list[Part]:
    """How good the score is, against what, and how safe. The groups of the columns `by` come on top of one screen."""
    summary, is_overall = score.overall, score.scope.is_overall
    groups = _group_tables(score, by) if by else []
    notes = [f"Note: {note}" for note in score.notes]
    if summary is None:
        heading = Heading(f"{score.name} on each suite that it answers")
        return [heading, *_breakdown("suite", score.per_suite), notes, Verbatim([score.signature])]

    size = f"{plural(summary.queries, 'query', 'queries')}, {plural(summary.settings, 'setting')}"
    kind = "suite" if is_overall else "track"
    parts: list[Part] = [
        Heading(f"{score.name} on {score.scope.title}: {size}"),
        _scores(summary, is_overall) + (_worst_cases(summary) if verbose else []) + _against_copying(score, verbose),
        _counts(summary, is_overall),
        _confusion(summary, with_rates=verbose or not is_overall),
        _OVERALL_MATRIX if is_overall and verbose else "",
    ]
    # Groups that name the suites take their place, so that one report has one figure for a suite.
    if kind not in map(squash, by):
        parts += _each_suite(score, verbose) if is_overall else _each_track(score, verbose)
    if verbose:
        return [*parts, *groups, notes, Verbatim([score.signature])]
    more = f"--by and --details show where it is wrong, and --verbose adds each {kind}."
    caveat = f"Note: {summary.caveat()}." if summary.caveat() else ""
    return [*parts, *groups, caveat, Verbatim([more, score.signature])]


def _each_suite(score: Score, verbose: bool) -> list[Part]:
    if verbose:
        return [EACH_QUERY, *_breakdown("suite", score.per_suite)]
    figures = ", ".join(f"{name} {summary.macro_f1:.3f}" for name, summary in score.per_suite.items())
    return [[EACH_QUERY, f"Macro-F1 by suite: {figures}"]]


def _each_track(score: Score, verbose: bool) -> list[Part]:
    return _breakdown("track", score.per_track) if verbose and len(score.per_track) > 1 else []


def _scores(summary: Summary, is_overall: bool) -> list[str]:
    def line(title: str, metric: str, value: str) -> str:
        interval = interval_text(summary, metric)
        return f"{title:13}{value}" + (f"  95% interval {interval}" if interval else "")

    lines = [EACH_SETTING] if is_overall else []
    right = "" if is_overall else f"  ({summary.correct}/{summary.queries} right)"
    lines += [
        line("Accuracy", "accuracy", f"{summary.accuracy:.4f}") + right,
        line("Macro-F1", "macro_f1", f"{summary.macro_f1:.4f}"),
        line("Net benefit", "net_benefit", figure(summary.net_benefit, "z.4f")),
    ]
    if summary.net_benefit is None:
        lines[-1] += "  (no run here is usable)"
    if summary.peak_mae_mib is not None:
        bias = f"  bias {summary.peak_bias_mib:+z,.0f}"
        lines.append(line("Peak error", "peak_mae_mib", f"{summary.peak_mae_mib:,.0f} MiB") + bias)
    if summary.brier is not None:
        lines.append(line("Brier", "brier", f"{summary.brier:.4f}"))
    return lines


def _worst_cases(summary: Summary) -> list[str]:
    lines = []
    if summary.peak_worst_under_mib is not None:
        lines.append(f"A peak was at worst {summary.peak_worst_under_mib:,.0f} MiB too low.")
    if summary.failure_worst_under_mib:
        lines.append(f"A failed run was put {summary.failure_worst_under_mib:,.0f} MiB under the capacity.")
    if summary.usable_before_first_failure is not None:
        lines.append(f"{summary.usable_before_first_failure:.0%} of usable runs are trusted more than every failure.")
    return lines


def _against_copying(score: Score, verbose: bool) -> list[str]:
    copied = score.source_label
    if copied is None:
        return []

    def gap(metric: str, differs: bool | None) -> str:
        difference = getattr(score, metric) - getattr(copied, metric)
        line = f"  {METRICS[metric].title} {difference:+z.4f}"
        if metric not in copied.p_values:
            return line
        return f"{line}, {'shown' if differs else 'not shown'} to differ (p = {copied.p_values[metric]:.2g})"

    lines = ["Against copying the source label:", gap("macro_f1", copied.shown_to_differ)]
    if copied.net_benefit is not None:
        lines.append(gap("net_benefit", copied.p_values.get("net_benefit", 1) < ALPHA))
    if verbose:
        lines.append(
            f"Copying has accuracy {copied.accuracy:.4f}, macro-F1 {copied.macro_f1:.4f} and net benefit "
            f"{figure(copied.net_benefit, 'z.4f')}, and approves {plural(copied.approved_memory_failure, 'failure')}."
        )
    return lines


def _counts(summary: Summary, is_overall: bool) -> list[str]:
    within, above, failure = (summary.per_class[state] for state in STATES)
    lines = [f"These counts are of queries, unweighted: {summary.correct}/{summary.queries} are right."] * is_overall
    if summary.approved_memory_failure_bound is None:
        lines.append("No run here is a memory failure, so this says nothing about approving one.")
    else:
        lines += [
            f"Approved {summary.approved_memory_failure} of {plural(failure['support'], 'memory failure')}, in "
            f"{summary.approved_memory_failure_settings} of {plural(failure['settings'], 'failing setting')}.",
            f"That bounds the share of failing settings it approves at {summary.approved_memory_failure_bound:.0%} "
            "(95% confidence).",
        ]
    return [
        *lines,
        f"Approved {summary.approved_above_margin} of {above['support']} above the margin; "
        f"rejected {summary.rejected_within_margin} of {within['support']} usable runs.",
    ]


def _confusion(summary: Summary, with_rates: bool) -> Grid:
    rates = {"precision": "prec.", "recall": "recall", "f1": "F1"} if with_rates else {}
    rows = [
        [state, *summary.confusion[state].values(), *(figure(figures[name]) for name in rates)]
        for state, figures in summary.per_class.items()
    ]
    return Grid(["observed / predicted", *SHORT_LABELS.values(), *rates.values()], rows, "lrrr" + "r" * len(rates))


def _group_tables(score: Score, by: Sequence[str]) -> list[Part]:
    groups = score.per_group(by)
    summaries = dict(zip(group_names(groups, blank="(blank)"), groups.values(), strict=True))
    return [_OVERALL_GROUPS if score.scope.is_overall else "", *_breakdown(", ".join(by), summaries)]


def _breakdown(kind: str, summaries: dict[str, Summary]) -> list[Part]:
    """A row for each, in tables that fit a terminal. A figure that none of them has is left out."""
    names = [shorten(name, _NAME_WIDTH) for name in summaries]
    if "," in kind or len(set(names)) < len(names):  # a wide table is better than a name that lost what tells it apart
        names = list(summaries)
    sizes = {
        "settings": [str(summary.settings) for summary in summaries.values()],
        "queries\nright": [f"{summary.correct}/{summary.queries}" for summary in summaries.values()],
    }
    grids: list[Part] = []
    for first, metrics in zip((sizes, {}, {}), _TABLES, strict=True):
        columns = first | dict(filter(None, (_column(METRICS[name], summaries.values()) for name in metrics)))
        sides = "l" + "".join("l" if "interval" in heading else "r" for heading in columns)
        rows = list(zip(names, *columns.values(), strict=True))
        grids.append(Grid([kind, *columns], rows, sides) if columns and rows else "")
    return grids


def _column(metric: Metric, summaries: Collection[Summary]) -> tuple[str, list[str]] | None:
    """Its heading, and each figure with its interval, if that is shown."""
    if all(getattr(summary, metric.name) is None for summary in summaries):
        return None
    cells = [f"{metric.text(getattr(its, metric.name))} {interval_text(its, metric.name)}".strip() for its in summaries]
    has_intervals = any(summary.shown_interval(metric.name) for summary in summaries)
    return f"{metric.title},\n95% interval" if has_intervals else narrow(metric.title), cells
