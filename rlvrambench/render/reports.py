"""The reports of score, compare and suites."""

from rlvrambench.ranking.comparison import Comparison
from rlvrambench.render.document import Grid, Heading, Part, Verbatim, failures, figure, shorten, span
from rlvrambench.render.phrases import SHORT_LABELS, describe_configuration
from rlvrambench.scoring.block import Block
from rlvrambench.scoring.score import Score
from rlvrambench.states import STATES
from rlvrambench.suite.locations import ALL
from rlvrambench.suite.suite import Suite
from rlvrambench.text import listing, plural

_TRACK_WIDTH = 25


def score_report(score: Score) -> list[Part]:
    block, scope = score.overall, score.suite + ("" if score.track == ALL else f" ({score.track})")
    mistakes = [
        f"  {mistake.queries:,} {SHORT_LABELS[mistake.observed]} as {SHORT_LABELS[mistake.predicted]}: "
        + describe_configuration(mistake.configuration)
        for mistake in score.mistakes()
    ]
    size = f"{plural(block.queries, 'query', 'queries')}, {plural(block.settings, 'setting')}"
    return [
        Heading(f"{score.name} on {scope}: {size}"),
        _quality(block),
        _against_source_label(score),
        _safety(block),
        _confusion(block),
        _tracks(score.per_track) if len(score.per_track) > 1 else "",
        ["Main mistakes, in queries (--details lists all):", *mistakes] if mistakes else "",
        [f"Note: {warning}" for warning in score.warnings],
        Verbatim([score.signature]),
    ]


def _quality(block: Block) -> list[str]:
    def interval(metric: str) -> str:
        return f"  95% interval {span(block.intervals[metric])}" if block.intervals else ""

    lines = [
        f"Accuracy  {block.accuracy:.4f}{interval('accuracy')}  ({block.correct}/{block.queries} right)",
        f"Macro-F1  {block.macro_f1:.4f}{interval('macro_f1')}",
    ]
    if block.peak_mae_mib is not None:
        lines.append(
            f"Peak      mean error {block.peak_mae_mib:,.0f} MiB, bias {block.peak_bias_mib:+,.0f}, "
            f"at worst {block.peak_worst_under_mib:,.0f} too low"
        )
    if block.brier is not None:
        share = figure(block.usable_before_first_failure, ".0%")
        lines.append(f"Brier     {block.brier:.4f}  usable runs approved before the first failure: {share}")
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


def _tracks(per_track: dict[str, Block]) -> Grid:
    # Names get what is left of 80 columns: each digit past three widens "right/queries" by two.
    extra_digits = max(len(str(max(block.queries for block in per_track.values()))) - 3, 0)
    name_width = _TRACK_WIDTH - 3 - 2 * extra_digits
    rows = [
        [
            shorten(name, name_width),
            f"{block.correct}/{block.queries}",
            *(
                f"{getattr(block, metric):.3f} " + (span(block.intervals[metric]) if block.intervals else "")
                for metric in ("accuracy", "macro_f1")
            ),
            failures(block),
        ]
        for name, block in per_track.items()
    ]
    return Grid(
        [
            "\n\ntrack",
            "\n\nright",
            "\naccuracy,\n95% interval",
            "\nmacro-F1,\n95% interval",
            "approved\nfailures\n(settings)",
        ],
        rows,
        "lrllr",
    )


def comparison_report(result: Comparison) -> list[Part]:
    metrics = [
        [
            name,
            figure(d.a, ".4f"),
            figure(d.b, ".4f"),
            f"{d.difference:+.4f}",
            span(d.interval, "+.2f", " to "),
            f"{d.p_value:.2g}",
        ]
        for name, d in (("macro-F1", result.macro_f1), ("accuracy", result.accuracy))
    ]
    tracks = [
        [
            shorten(name, _TRACK_WIDTH),
            f"{part.macro_f1.difference:+.3f}",
            span(part.macro_f1.interval, "+.2f", " to "),
            f"{part.macro_f1.p_value:.2g}",
            len(part.only_a),
            len(part.only_b),
        ]
        for name, part in result.per_track.items()
    ]
    sides = [
        f"{side.upper()} approves {plural(result.approved_memory_failure[side], 'memory failure')}, in "
        f"{plural(result.approved_memory_failure_settings[side], 'setting')}, and alone gets "
        f"{plural(len(only), 'query', 'queries')} right" + (f": {listing(only, 2)}" if only else ".")
        for side, only in (("a", result.only_a), ("b", result.only_b))
    ]
    return [
        [f"A: {result.a}", f"B: {result.b}"],
        result.verdict,
        Grid(["", "A", "B", "A - B", "95% interval", "p"], metrics, "lrrrrr"),
        sides,
        Grid(
            ["\ntrack", "macro-F1\nA - B", "\n95% interval", "\np", "only A\nright", "only B\nright"],
            tracks,
            "lrrrrr",
        ),
        "p is how often swapping the two entries' answers, setting by setting, opens as wide a gap. Those of "
        "the tracks are uncorrected. Under 10 settings there is no interval. --format json lists every query.",
        Verbatim([result.signature]),
    ]


def suites_report(suites: list[Suite]) -> list[Part]:
    parts: list[Part] = []
    for suite in suites:
        size = f"{plural(len(suite.queries), 'query', 'queries')}, {plural(len(suite.by_task), 'task')}"
        rows = [[track, sum(counts.values()), *counts.values()] for track, counts in suite.counts().items()]
        parts += [
            f"{suite.name}: {size}, {plural(len(set(suite.setting)), 'setting')}, fingerprint {suite.fingerprint}",
            Grid(["track", "queries", *SHORT_LABELS.values()], rows, "lrrrr"),
        ]
    return parts
