"""The report of score."""

from rlvrambench.render.document import (
    Grid,
    Heading,
    Part,
    Verbatim,
    describe_configuration,
    failures,
    figure,
    shorten,
    span,
)
from rlvrambench.scoring.block import Block
from rlvrambench.scoring.breakdown import value_text
from rlvrambench.scoring.metrics import METRICS
from rlvrambench.scoring.score import Score
from rlvrambench.states import SHORT_LABELS, STATES
from rlvrambench.suite.folder import ALL
from rlvrambench.text import plural

_NAME_WIDTH = 22  # what the other columns leave of 80
_RATES_BY_SETTING = "The counts are queries. Precision, recall and F1 count each setting once."


def score_report(score: Score, by: str | None = None) -> list[Part]:
    """The answer first: how good, against what, and how safe. `by` names a column, whose groups replace the tracks."""
    block, scope = score.overall, score.suite + ("" if score.track == ALL else f" ({score.track})")
    ending: list[Part] = [[f"Note: {note}" for note in score.notes], Verbatim([score.signature])]
    if by is not None:
        groups = {value_text(value) or "(blank)": group for value, group in score.per_group(by).items()}
        breakdown = _breakdown(by, groups)
    elif score.suite == ALL:
        breakdown = _breakdown("suite", score.per_suite)
    else:
        breakdown = _breakdown("track", score.per_track)[:1] if len(score.per_track) > 1 else []
    if block is None:
        return [Heading(f"{score.name} on each suite that it answers"), *breakdown, *ending]

    mistakes = [
        f"  {mistake.queries:,} {SHORT_LABELS[mistake.observed]} as {SHORT_LABELS[mistake.predicted]}: "
        + describe_configuration(mistake.configuration)
        for mistake in score.mistakes()
    ]
    size = f"{plural(block.queries, 'query', 'queries')}, {plural(block.settings, 'setting')}"
    if score.suite == ALL:
        scope, size = "all suites", f"{size}, each counted once"
    return [
        Heading(f"{score.name} on {scope}: {size}"),
        _quality(block, by_settings=score.suite == ALL),
        _against_source_label(score),
        _safety(block),
        _confusion(block),
        _RATES_BY_SETTING if score.suite == ALL else "",
        *breakdown,
        ["Main mistakes, in queries (--details lists all):", *mistakes] if mistakes else "",
        *ending,
    ]


def _interval(block: Block, metric: str, spec: str = ".2f") -> str:
    return span(block.intervals[metric], spec) if block.intervals and metric in block.intervals else ""


def _quality(block: Block, by_settings: bool) -> list[str]:
    def sure(metric: str, spec: str = ".2f") -> str:
        interval = _interval(block, metric, spec)
        return interval and f"  95% interval {interval}"

    right = f"{block.correct}/{block.queries}{' queries' if by_settings else ''} right"
    lines = [
        f"Accuracy  {block.accuracy:.4f}{sure('accuracy')}  ({right})",
        f"Macro-F1  {block.macro_f1:.4f}{sure('macro_f1')}",
    ]
    worst = []
    if block.peak_mae_mib is not None:
        error = f"mean error {block.peak_mae_mib:,.0f} MiB{sure('peak_mae_mib', ',.0f')}"
        lines.append(f"Peak      {error}  bias {block.peak_bias_mib:+,.0f}")
        worst.append(f"at worst {block.peak_worst_under_mib:,.0f} too low")
    if block.failure_worst_under_mib:
        worst.append(f"a failed run put {block.failure_worst_under_mib:,.0f} under the capacity")
    if worst:
        lines.append(f"{'Peak' if block.peak_mae_mib is None else '':10}{'; '.join(worst)}")
    if block.brier is not None:
        share = figure(block.usable_before_first_failure, ".0%")
        lines.append(f"Brier     {block.brier:.4f}{sure('brier')}  usable runs before a failure: {share}")
    return lines


def _against_source_label(score: Score) -> str:
    copied = score.source_label
    if copied is None:
        return ""
    verdict = "shown to differ" if copied.shown_to_differ else "not shown to differ"
    return (
        f"Against copying the source label (accuracy {copied.accuracy:.4f}, macro-F1 {copied.macro_f1:.4f}, "
        f"{plural(copied.approved_memory_failure, 'failure')} approved): macro-F1 "
        f"{score.macro_f1 - copied.macro_f1:+.4f}, {verdict} (p = {figure(copied.p_value, '.2g')})."
    )


def _safety(block: Block) -> list[str]:
    within, above, failure = (block.per_class[state] for state in STATES)
    rest = (
        f"Approved {block.approved_above_margin} of {above['support']} above the margin; "
        f"rejected {block.rejected_within_margin} of {within['support']} usable runs."
    )
    if block.approved_memory_failure_bound is None:
        return ["No run here is a memory failure, so this says nothing about approving one.", rest]
    return [
        f"Approved {block.approved_memory_failure} of {plural(failure['support'], 'memory failure')}, in "
        f"{block.approved_memory_failure_settings} of {plural(failure['settings'], 'failing setting')}.",
        f"That bounds the share of failing settings it approves at {block.approved_memory_failure_bound:.0%} "
        "(95% confidence).",
        rest,
    ]


def _confusion(block: Block) -> Grid:
    rows = [
        [
            state,
            *block.confusion[state].values(),
            *(figure(rates[name]) for name in ("precision", "recall", "f1")),
        ]
        for state, rates in block.per_class.items()
    ]
    return Grid(["observed / predicted", *SHORT_LABELS.values(), "prec.", "recall", "F1"], rows, "lrrrrrr")


def _breakdown(kind: str, blocks: dict[str, Block]) -> list[Part]:
    """A table of the label metrics of each block, and one of its errors if it has peaks or probabilities."""
    # Each digit past three widens "right/queries" by two.
    extra_digits = max(len(str(max((block.queries for block in blocks.values()), default=0))) - 3, 0)
    width = _NAME_WIDTH - 2 * extra_digits
    names = [shorten(name, width) for name in blocks]
    if len(set(names)) < len(names):  # a wide table is better than two rows of one name
        names = list(blocks)

    def with_interval(block: Block, metric: str, spec: str = ".2f") -> str:
        return f"{METRICS[metric].text(getattr(block, metric))} {_interval(block, metric, spec)}"

    labels, errors = [], []
    for name, block in zip(names, blocks.values(), strict=True):
        scores = [with_interval(block, "accuracy"), with_interval(block, "macro_f1")]
        labels.append([name, f"{block.correct}/{block.queries}", *scores, failures(block)])
        errors.append(
            [name, block.settings, with_interval(block, "peak_mae_mib", ",.0f"), with_interval(block, "brier")]
        )
    title = shorten(kind, width - 2)
    headers = [title, "right", "accuracy,\n95% interval", "macro-F1,\n95% interval", "approved\nfailures\n(settings)"]
    tables: list[Part] = [Grid(headers, labels, "lrllr")] if blocks else []
    if any(block.peak_mae_mib is not None or block.brier is not None for block in blocks.values()):
        tables.append(
            Grid([title, "settings", "peak error (MiB),\n95% interval", "Brier,\n95% interval"], errors, "lrll")
        )
    return tables
