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
from rlvrambench.scoring.block import Block
from rlvrambench.scoring.breakdown import Mistake, group_names
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.scoring.score import Score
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
    block, is_overall = score.overall, score.suite == ALL
    groups = _group_tables(score, by) if by else []
    notes = [f"Note: {note}" for note in score.notes]
    if block is None:
        heading = Heading(f"{score.name} on each suite that it answers")
        full, brief = (
            [heading, *_breakdown("suite", score.per_suite, in_full), notes, Verbatim([score.signature])]
            for in_full in (True, False)
        )
        return full if verbose else first_that_fits([full, brief])

    scope = "all suites" if is_overall else score.suite + ("" if score.track == ALL else f" ({score.track})")
    size = f"{plural(block.queries, 'query', 'queries')}, {plural(block.settings, 'setting')}"
    answer: list[Part] = [
        Heading(f"{score.name} on {scope}: {size}"),
        _scores(score, block, verbose) + _against_source_label(score, verbose),
        _counts(block, is_overall),
        _confusion(block, with_rates=verbose or not is_overall),
        _OVERALL_MATRIX if is_overall and verbose else "",
    ]
    mistakes = score.mistakes()
    if verbose:
        kind, blocks = ("suite", score.per_suite) if is_overall else ("track", score.per_track)
        parts = _breakdown(kind, blocks) if len(blocks) > 1 else []
        return [*answer, *parts, *groups, _mistakes(mistakes), notes, Verbatim([score.signature])]

    ending: list[Part] = [
        f"Note: {block.caveat()}." if block.caveat() else "",
        Verbatim([f"--verbose adds each {'suite' if is_overall else 'track'}, and more figures.", score.signature]),
    ]
    screen = first_that_fits([*answer, _mistakes(mistakes[:count]), *ending] for count in range(len(mistakes), -1, -1))
    return screen[: -len(ending)] + groups + ending


def _scores(score: Score, block: Block, verbose: bool) -> list[str]:
    def line(title: str, metric: str, value: str, ends: str = ".2f") -> str:
        interval = block.interval(metric)
        return f"{title:13}{value}" + (f"  95% interval {span(interval, ends)}" if interval else "")

    is_overall = score.suite == ALL
    lines = ["These scores count each setting once, and not each query:"] if is_overall else []
    right = "" if is_overall else f"  ({block.correct}/{block.queries} right)"
    lines += [
        line("Accuracy", "accuracy", f"{block.accuracy:.4f}") + right,
        line("Macro-F1", "macro_f1", f"{block.macro_f1:.4f}"),
        line("Net benefit", "net_benefit", figure(block.net_benefit, "z.4f")),
    ]
    if block.net_benefit is None:
        lines[-1] += "  (no run here is usable)"
    if block.peak_mae_mib is not None:
        bias = f"  bias {block.peak_bias_mib:+z,.0f}"
        lines.append(line("Peak error", "peak_mae_mib", f"{block.peak_mae_mib:,.0f} MiB", ",.0f") + bias)
    if block.brier is not None:
        lines.append(line("Brier", "brier", f"{block.brier:.4f}"))
    if verbose:
        lines += _worst_cases(block)
    elif is_overall:
        by_suite = ", ".join(f"{name} {its.macro_f1:.3f}" for name, its in score.per_suite.items())
        lines.append(f"Macro-F1 by suite: {by_suite}")
    return lines


def _worst_cases(block: Block) -> list[str]:
    lines = []
    if block.peak_worst_under_mib is not None:
        lines.append(f"A peak was at worst {block.peak_worst_under_mib:,.0f} MiB too low.")
    if block.failure_worst_under_mib:
        lines.append(f"A failed run was put {block.failure_worst_under_mib:,.0f} MiB under the capacity.")
    if block.usable_before_first_failure is not None:
        lines.append(f"{block.usable_before_first_failure:.0%} of usable runs are trusted more than every failure.")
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


def _counts(block: Block, is_overall: bool) -> list[str]:
    within, above, failure = (block.per_class[state] for state in STATES)
    lines = [f"These counts are of queries, unweighted: {block.correct}/{block.queries} are right."] * is_overall
    if block.approved_memory_failure_bound is None:
        lines.append("No run here is a memory failure, so this says nothing about approving one.")
    else:
        lines += [
            f"Approved {block.approved_memory_failure} of {plural(failure['support'], 'memory failure')}, in "
            f"{block.approved_memory_failure_settings} of {plural(failure['settings'], 'failing setting')}.",
            f"That bounds the share of failing settings it approves at {block.approved_memory_failure_bound:.0%} "
            "(95% confidence).",
        ]
    return [
        *lines,
        f"Approved {block.approved_above_margin} of {above['support']} above the margin; "
        f"rejected {block.rejected_within_margin} of {within['support']} usable runs.",
    ]


def _confusion(block: Block, with_rates: bool) -> Grid:
    rates = {"precision": "prec.", "recall": "recall", "f1": "F1"} if with_rates else {}
    rows = [
        [state, *block.confusion[state].values(), *(figure(figures[name]) for name in rates)]
        for state, figures in block.per_class.items()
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
    blocks = dict(zip(group_names(groups, blank="(blank)"), groups.values(), strict=True))
    # Cutting a name of several values short would drop the last of them.
    tables = _breakdown(", ".join(by), blocks, cut_names=len(by) == 1)
    return [*tables, _OVERALL_GROUPS if score.suite == ALL else ""]


def _breakdown(kind: str, blocks: dict[str, Block], in_full: bool = True, cut_names: bool = True) -> list[Part]:
    """A table of each block's labels. In full, one of its approvals too, and one of its peaks and probabilities."""
    if not blocks:
        return []
    # Each digit past three widens "right/queries" by two.
    extra_digits = max(len(str(max(block.queries for block in blocks.values()))) - 3, 0)
    width = _NAME_WIDTH - 2 * extra_digits
    title, names = shorten(kind, width - 2), [shorten(name, width) for name in blocks]
    if not cut_names or len(set(names)) < len(names):  # a wide table is better than two rows of one name
        title, names = kind, list(blocks)

    def with_interval(block: Block, metric: str, ends: str = ".2f") -> str:
        interval = block.interval(metric)
        return METRICS[metric].text(getattr(block, metric)) + (f" {span(interval, ends)}" if interval else "")

    labels, approvals, errors = [], [], []
    for name, block in zip(names, blocks.values(), strict=True):
        scores = [with_interval(block, "accuracy"), with_interval(block, "macro_f1")]
        labels.append([name, f"{block.correct}/{block.queries}", *scores, failures(block)])
        benefit = [METRICS["net_benefit"].text(block.net_benefit), span(block.interval("net_benefit"))]
        approvals.append([name, block.settings, *benefit, block.rejected_within_margin])
        bias = METRICS["peak_bias_mib"].text(block.peak_bias_mib)
        errors.append([name, with_interval(block, "peak_mae_mib", ",.0f"), bias, with_interval(block, "brier")])

    headers = ["queries\nright", "accuracy,\n95% interval", "macro-F1,\n95% interval", "approved\nfailures\n(settings)"]
    tables: list[Part] = [Grid([title, *headers], labels, "lrllr")]
    if in_full:
        headers = ["settings", "net\nbenefit", "95% interval", "usable\nrejected"]
        tables.append(Grid([title, *headers], approvals, "lrrrr"))
    if in_full and any(block.peak_mae_mib is not None or block.brier is not None for block in blocks.values()):
        headers = ["peak error (MiB),\n95% interval", "peak\nbias", "Brier,\n95% interval"]
        tables.append(Grid([title, *headers], errors, "llrl"))
    return tables
