"""The report of score."""

from collections.abc import Sequence

from rlvrambench.render.document import Grid, Heading, Part, Verbatim, failures, figure, interval_text, shorten
from rlvrambench.scoring.breakdown import group_names
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.scoring.score import Score
from rlvrambench.scoring.summary import Summary
from rlvrambench.states import SHORT_LABELS, STATES
from rlvrambench.text import plural, squash

EACH_SETTING = "These scores count each setting once, and not each query:"
EACH_QUERY = "A suite on its own counts each query:"

_NAME_WIDTH = 22  # what the other columns leave of 80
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
    # Cutting a name of several values short would drop the last of them.
    tables = _breakdown(", ".join(by), summaries, cut_names=len(by) == 1)
    return [_OVERALL_GROUPS if score.scope.is_overall else "", *tables]


def _breakdown(kind: str, summaries: dict[str, Summary], cut_names: bool = True) -> list[Part]:
    """A table of each one's labels, one of its approvals, and one of its peaks and probabilities, if it has any."""
    if not summaries:
        return []
    title, names = shorten(kind, _NAME_WIDTH - 2), [shorten(name, _NAME_WIDTH) for name in summaries]
    if not cut_names or len(set(names)) < len(names):  # a wide table is better than two rows of one name
        title, names = kind, list(summaries)

    labels, approvals, errors = [], [], []
    for name, summary in zip(names, summaries.values(), strict=True):
        right = f"{summary.correct}/{summary.queries}"
        labels.append([name, summary.settings, right, *_cells(summary, "accuracy", "macro_f1")])
        costs = _cells(summary, "approved_memory_failure_bound", "rejected_within_margin", "net_benefit")
        approvals.append([name, failures(summary), *costs])
        errors.append([name, *_cells(summary, "peak_mae_mib", "peak_bias_mib", "brier")])

    has_interval = any(summary.shown_interval("net_benefit") for summary in summaries.values())
    benefit = "net benefit,\n95% interval" if has_interval else "net\nbenefit"
    of_labels = ["settings", "queries\nright", "accuracy,\n95% interval", "macro-F1,\n95% interval"]
    of_approvals = ["failures\napproved\n(settings)", "bound on\nfailures\napproved", "usable\nrejected", benefit]
    of_errors = ["peak error (MiB),\n95% interval", "peak\nbias", "Brier,\n95% interval"]
    has_errors = any(summary.peak_mae_mib is not None or summary.brier is not None for summary in summaries.values())
    return [
        Grid([title, *of_labels], labels, "lrrll"),
        Grid([title, *of_approvals], approvals, "lrrr" + ("l" if has_interval else "r")),
        Grid([title, *of_errors], errors, "llrl") if has_errors else "",
    ]


def _cells(summary: Summary, *metrics: str) -> list[str]:
    """Each figure, followed by its interval if that is shown."""
    return [f"{METRICS[name].text(getattr(summary, name))} {interval_text(summary, name)}".strip() for name in metrics]
