"""The report of compare."""

from rlvrambench.ranking.comparison import Comparison, Difference, Outcome
from rlvrambench.render.document import Grid, Part, Verbatim, shorten, span
from rlvrambench.scoring.metrics import LOSSES, METRICS
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.text import listing, plural

_NAME_WIDTH = 25
# For each row of the table: the format of a value, of a difference, and of an interval's ends.
_FORMATS = {
    "macro_f1": (".4f", "+.4f", "+.2f"),
    "accuracy": (".4f", "+.4f", "+.2f"),
    "peak_mae_mib": (",.0f", "+,.0f", "+,.0f"),
    "brier": (".4f", "+.4f", "+.2f"),
}
_HOW_TO_READ = (
    "p is about these settings: how often swapping the two entries' answers, setting by setting, opens as wide a "
    "gap. The interval is about other settings like them, so it can hold zero when p is small. It takes 10 "
    "settings. No p here is corrected for their number. --format json lists every query."
)
_PEAK_CAUTION = (
    "On one suite, the interval of peak error can be too narrow for two entries that differ on only a few settings: "
    "in such a trial it covered under 90%."
)


def comparison_report(result: Comparison, *, could_pool: bool) -> list[Part]:
    """`could_pool` says whether `--suite all` would bring in more settings."""
    parts, kind = (result.per_track, "track") if result.per_suite is None else (result.per_suite, "suite")
    return [
        [f"A: {result.a}", f"B: {result.b}"],
        result.verdict,
        _error_verdicts(result),
        _what_would_tell(result, could_pool),
        _metrics(result) if result.macro_f1 else "",
        _sides(result),
        _parts(parts, kind) if parts else "",
        _HOW_TO_READ,
        _PEAK_CAUTION if result.peak_mae_mib and result.peak_mae_mib.interval and result.per_suite is None else "",
        Verbatim([result.signature]),
    ]


def _is_identical(result: Comparison, name: str, difference: Difference) -> bool:
    if name in LOSSES:
        return difference.difference == 0 and difference.p_value == 1
    return result.outcome is Outcome.identical


def _error_verdicts(result: Comparison) -> list[str]:
    lines = []
    for name, title in (("peak_mae_mib", "Peak error"), ("brier", "Brier score")):
        difference: Difference | None = getattr(result, name)
        if difference is None:
            continue
        better = "A" if difference.difference < 0 else "B"
        words = {
            Outcome.ahead: f"{better} is ahead",
            Outcome.ahead_here: f"{better} is ahead here, but that could reverse on other settings",
            Outcome.not_shown_to_differ: "not shown to differ",
        }[difference.outcome(difference.p_value < ALPHA)]
        lines.append(f"{title}: {'identical' if _is_identical(result, name, difference) else words}.")
    return lines


def _what_would_tell(result: Comparison, could_pool: bool) -> str:
    if result.outcome is not Outcome.not_shown_to_differ:
        return ""
    peaks = "peak error, below" if result.peak_mae_mib else "peak error, if both give peaks"
    more = ", or the settings of every suite: pass --suite all" if could_pool else ""
    return f"That does not mean equal. Labels on so few settings hide small gaps; what could show one is {peaks}{more}."


def _interval(result: Comparison, name: str, difference: Difference) -> str:
    if _is_identical(result, name, difference):
        return "identical"
    return span(difference.interval, _FORMATS[name][2], " to ")


def _metrics(result: Comparison) -> Grid:
    rows = []
    for name, (value, gap, _) in _FORMATS.items():
        difference: Difference | None = getattr(result, name)
        if difference:
            figures = [format(difference.a, value), format(difference.b, value), format(difference.difference, gap)]
            interval = _interval(result, name, difference)
            rows.append([METRICS[name].title, *figures, interval, f"{difference.p_value:.2g}"])
    return Grid(["", "A", "B", "A - B", "95% interval", "p"], rows, "lrrrrr")


def _sides(result: Comparison) -> list[str]:
    queries, settings = result.approved_memory_failure, result.approved_memory_failure_settings
    if queries is None or settings is None:
        return []
    return [
        f"{side.upper()} approves {plural(queries[side], 'memory failure')}, in {plural(settings[side], 'setting')}, "
        f"and alone gets {plural(len(only), 'query', 'queries')} right" + (f": {listing(only, 2)}" if only else ".")
        for side, only in (("a", result.only_a), ("b", result.only_b))
    ]


def _parts(parts: dict[str, Comparison], kind: str) -> Grid:
    rows = [
        [
            shorten(name, _NAME_WIDTH),
            f"{part.macro_f1.difference:+.3f}",
            _interval(part, "macro_f1", part.macro_f1),
            f"{part.macro_f1.p_value:.2g}",
            len(part.only_a),
            len(part.only_b),
        ]
        for name, part in parts.items()
        if part.macro_f1
    ]
    return Grid([kind, "macro-F1\nA - B", "95% interval", "p", "only A\nright", "only B\nright"], rows, "lrrrrr")
