"""The report of score."""

from collections.abc import Sequence

from rlvrambench.render.document import (
    Grid,
    Heading,
    Part,
    Verbatim,
    describe_configuration,
    failures,
    figure,
    first_that_fits,
    shorten,
    span,
)
from rlvrambench.scoring.breakdown import Mistake, group_names
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.scoring.score import Score
from rlvrambench.scoring.summary import Summary
from rlvrambench.states import SHORT_LABELS, STATES
from rlvrambench.suite.folder import ALL
from rlvrambench.text import plural

_NAME_WIDTH = 22  # what the other columns leave of 80
_OVERALL_MATRIX = (
    "The counts are queries, but precision, recall and F1 count each setting once. A suite on its own, as below, "
    "counts each query."
)
_OVERALL_GROUPS = "The counts are queries, but each group's scores and errors count each setting once."


def score_report(score: Score, by: Sequence[str] = (), *, verbose: bool = False) -> list[Part]:
    """How good the score is, against what, and how safe. The groups of the columns `by` come on top of one screen."""
    summary, is_overall = score.overall, score.suite == ALL
    groups = _group_tables(score, by) if by else []
    notes = [f"Note: {note}" for note in score.notes]
    if summary is None:
        heading = Heading(f"{score.name} on each suite that it answers")
        full, brief = (
            [heading, *_breakdown("suite", score.per_suite, in_full), notes, Verbatim([score.signature])]
            for in_full in (True, False)
        )
        return full if verbose else first_that_fits([full, brief])

    scope = "all suites" if is_overall else score.suite + ("" if score.track == ALL else f" ({score.track})")
    size = f"{plural(summary.queries, 'query', 'queries')}, {plural(summary.settings, 'setting')}"
    answer: list[Part] = [
        Heading(f"{score.name} on {scope}: {size}"),
        _scores(score, summary, verbose) + _against_source_label(score, verbose),
        _counts(summary, is_overall),
        _confusion(summary, with_rates=verbose or not is_overall),
        _OVERALL_MATRIX if is_overall and verbose else "",
    ]
    mistakes = score.mistakes()
    if verbose:
        kind, summaries = ("suite", score.per_suite) if is_overall else ("track", score.per_track)
        parts = _breakdown(kind, summaries) if len(summaries) > 1 else []
        return [*answer, *parts, *groups, _mistakes(mistakes), notes, Verbatim([score.signature])]

    ending: list[Part] = [
        f"Note: {summary.caveat()}." if summary.caveat() else "",
        Verbatim([f"--verbose adds each {'suite' if is_overall else 'track'}, and more figures.", score.signature]),
    ]
    screen = first_that_fits([*answer, _mistakes(mistakes[:count]), *ending] for count in range(len(mistakes), -1, -1))
    return screen[: -len(ending)] + groups + ending


def _scores(score: Score, summary: Summary, verbose: bool) -> list[str]:
    def line(title: str, metric: str, value: str, ends: str = ".2f") -> str:
        interval = summary.interval(metric)
        return f"{title:13}{value}" + (f"  95% interval {span(interval, ends)}" if interval else "")

    is_overall = score.suite == ALL
    lines = ["These scores count each setting once, and not each query:"] if is_overall else []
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
        lines.append(line("Peak error", "peak_mae_mib", f"{summary.peak_mae_mib:,.0f} MiB", ",.0f") + bias)
    if summary.brier is not None:
        lines.append(line("Brier", "brier", f"{summary.brier:.4f}"))
    if verbose:
        lines += _worst_cases(summary)
    elif is_overall:
        by_suite = ", ".join(f"{name} {its.macro_f1:.3f}" for name, its in score.per_suite.items())
        lines.append(f"Macro-F1 by suite: {by_suite}")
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


def _against_source_label(score: Score, verbose: bool) -> list[str]:
    copied = score.source_label
    if copied is None:
        return []

    def gap(metric: str, differs: bool | None) -> str:
        difference = getattr(score, metric) - getattr(copied, metric)
        verdict = "shown to differ" if differs else "not shown to differ"
        p_value = figure(copied.p_values.get(metric), ".2g")
        return f"  {METRICS[metric].title} {difference:+z.4f}, {verdict} (p = {p_value})"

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


def _mistakes(mistakes: Sequence[Mistake]) -> list[str]:
    lines = [
        f"{mistake.queries:,} {SHORT_LABELS[mistake.observed]} as {SHORT_LABELS[mistake.predicted]}: "
        + describe_configuration(mistake.configuration)
        for mistake in mistakes
    ]
    return ["Main mistakes, in queries (--details lists all):", *lines] if lines else []


def _group_tables(score: Score, by: Sequence[str]) -> list[Part]:
    groups = score.per_group(by)
    summaries = dict(zip(group_names(groups, blank="(blank)"), groups.values(), strict=True))
    # Cutting a name of several values short would drop the last of them.
    tables = _breakdown(", ".join(by), summaries, cut_names=len(by) == 1)
    return [*tables, _OVERALL_GROUPS if score.suite == ALL else ""]


def _breakdown(kind: str, summaries: dict[str, Summary], in_full: bool = True, cut_names: bool = True) -> list[Part]:
    """A table of each summary's labels. In full, one of its approvals too, and one of its peaks and probabilities."""
    if not summaries:
        return []
    # Each digit past three widens "right/queries" by two.
    extra_digits = max(len(str(max(summary.queries for summary in summaries.values()))) - 3, 0)
    width = _NAME_WIDTH - 2 * extra_digits
    title, names = shorten(kind, width - 2), [shorten(name, width) for name in summaries]
    if not cut_names or len(set(names)) < len(names):  # a wide table is better than two rows of one name
        title, names = kind, list(summaries)

    def with_interval(summary: Summary, metric: str, ends: str = ".2f") -> str:
        interval = summary.interval(metric)
        return METRICS[metric].text(getattr(summary, metric)) + (f" {span(interval, ends)}" if interval else "")

    labels, approvals, errors = [], [], []
    for name, summary in zip(names, summaries.values(), strict=True):
        scores = [with_interval(summary, "accuracy"), with_interval(summary, "macro_f1")]
        labels.append([name, f"{summary.correct}/{summary.queries}", *scores, failures(summary)])
        benefit = [METRICS["net_benefit"].text(summary.net_benefit), span(summary.interval("net_benefit"))]
        approvals.append([name, summary.settings, *benefit, summary.rejected_within_margin])
        bias = METRICS["peak_bias_mib"].text(summary.peak_bias_mib)
        errors.append([name, with_interval(summary, "peak_mae_mib", ",.0f"), bias, with_interval(summary, "brier")])

    headers = ["queries\nright", "accuracy,\n95% interval", "macro-F1,\n95% interval", "approved\nfailures\n(settings)"]
    tables: list[Part] = [Grid([title, *headers], labels, "lrllr")]
    if in_full:
        headers = ["settings", "net\nbenefit", "95% interval", "usable\nrejected"]
        tables.append(Grid([title, *headers], approvals, "lrrrr"))
    if in_full and any(summary.peak_mae_mib is not None or summary.brier is not None for summary in summaries.values()):
        headers = ["peak error (MiB),\n95% interval", "peak\nbias", "Brier,\n95% interval"]
        tables.append(Grid([title, *headers], errors, "llrl"))
    return tables
