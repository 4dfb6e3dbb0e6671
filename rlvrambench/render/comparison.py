"""The report of compare."""

from rlvrambench.ranking.comparison import Comparison, Difference, Outcome
from rlvrambench.render.document import Grid, Part, Verbatim, figure, first_that_fits, shorten, span
from rlvrambench.scoring.metrics import LOSSES, METRICS
from rlvrambench.scoring.resampling import ALPHA
from rlvrambench.text import listing, plural

_NAME_WIDTH = 25
_HOW_TO_READ = (
    "p is about these settings: how often swapping the two entries' answers, setting by setting, opens as wide a "
    "gap. The interval is about other settings like them, so it can hold zero when p is small. It takes 10 "
    "settings. No p here is corrected for their number. --format json lists every query."
)
_PEAK_CAUTION = (
    "On one suite, the interval of peak error can be too narrow for two entries that differ on only a few settings: "
    "in such a trial it covered under 90%."
)


def comparison_report(result: Comparison, *, could_pool: bool, verbose: bool = False) -> list[Part]:
    """The verdicts and their figures. `could_pool` says whether `--suite all` would bring in more settings."""
    parts, kind = (result.per_track, "track") if result.per_suite is None else (result.per_suite, "suite")
    answer: list[Part] = [
        [f"A: {result.a}", f"B: {result.b}"],
        [result.verdict, *_other_verdicts(result)],
        _metrics(result) if result.differences else "",
        _sides(result, verbose),
    ]
    peaks = result.differences.get("peak_mae_mib")
    cautions = [_PEAK_CAUTION] if peaks and peaks.interval and result.per_suite is None else []
    advice = _what_would_tell(result, could_pool)
    if verbose or not result.differences:
        table = _parts(parts, kind) if parts else ""
        return [*answer, advice + cautions, table, _HOW_TO_READ, Verbatim([result.signature])]
    ending = Verbatim([f"--verbose adds each {kind}, and how to read p and the interval.", result.signature])
    return first_that_fits([*answer, remarks, ending] for remarks in (advice + cautions, cautions, []))


def _is_identical(result: Comparison, name: str, difference: Difference) -> bool:
    if name in LOSSES:
        return difference.difference == 0 and difference.p_value == 1
    return result.outcome is Outcome.identical


def _other_verdicts(result: Comparison) -> list[str]:
    """One for each metric but macro-F1, which has its own, and accuracy, which says much the same."""
    lines = []
    for name, difference in result.differences.items():
        if name in ("macro_f1", "accuracy") or difference.p_value is None:
            continue
        better = "A" if (difference.difference > 0) == (METRICS[name].better == "higher") else "B"
        words = {
            Outcome.ahead: f"{better} is ahead",
            Outcome.ahead_here: f"{better} is ahead here, but that could reverse on other settings",
            Outcome.not_shown_to_differ: "not shown to differ",
        }[difference.outcome(difference.p_value < ALPHA)]
        title = METRICS[name].title.removesuffix(" (MiB)").capitalize()
        lines.append(f"{title}: {'identical' if _is_identical(result, name, difference) else words}.")
    return lines


def _what_would_tell(result: Comparison, could_pool: bool) -> list[str]:
    if result.outcome is not Outcome.not_shown_to_differ:
        return []
    peaks = "peak error" if "peak_mae_mib" in result.differences else "peak error, if both give peaks"
    more = ", or the settings of every suite: pass --suite all" if could_pool else ""
    return [f"Not shown to differ does not mean equal. What could show a small gap is {peaks}{more}."]


def _interval(result: Comparison, name: str, decimals: int = 2) -> str:
    difference = result.differences[name]
    return "identical" if _is_identical(result, name, difference) else span(difference.interval, f"+.{decimals}f")


def _metrics(result: Comparison) -> Grid:
    rows = []
    for name, difference in result.differences.items():
        decimals = 0 if METRICS[name].format.endswith(".0f") else 4
        values = [f"{value:z,.{decimals}f}" for value in (difference.a, difference.b)]
        gap, interval = f"{difference.difference:+z,.{decimals}f}", _interval(result, name, min(decimals, 2))
        rows.append([METRICS[name].title, *values, gap, interval, figure(difference.p_value, ".2g")])
    return Grid(["", "A", "B", "A - B", "95% interval", "p"], rows, "lrrrrr")


def _sides(result: Comparison, verbose: bool) -> list[str]:
    queries, settings = result.approved_memory_failure, result.approved_memory_failure_settings
    if queries is None or settings is None:
        return []
    return [
        f"{side.upper()} approves {plural(queries[side], 'memory failure')}, in {plural(settings[side], 'setting')}, "
        f"and alone gets {plural(len(only), 'query', 'queries')} right"
        + (f": {listing(only, 2)}" if only and verbose else ".")
        for side, only in (("a", result.only_a), ("b", result.only_b))
    ]


def _parts(parts: dict[str, Comparison], kind: str) -> Grid:
    rows = [
        [
            shorten(name, _NAME_WIDTH),
            f"{part.macro_f1.difference:+z.3f}",
            _interval(part, "macro_f1"),
            figure(part.macro_f1.p_value, ".2g"),
            len(part.only_a),
            len(part.only_b),
        ]
        for name, part in parts.items()
        if part.macro_f1
    ]
    return Grid([kind, "macro-F1\nA - B", "95% interval", "p", "only A\nright", "only B\nright"], rows, "lrrrrr")
