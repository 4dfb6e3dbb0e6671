"""The report of compare."""

from rlvrambench.ranking.comparison import Comparison, Difference, Outcome
from rlvrambench.render.document import Grid, Part, Verbatim, figure, span
from rlvrambench.render.score import EACH_QUERY, EACH_SETTING
from rlvrambench.scoring.metrics import LOSSES, METRICS
from rlvrambench.scoring.resampling import ALPHA, MIN_SETTINGS
from rlvrambench.scoring.summary import MIN_FAILING_SETTINGS
from rlvrambench.text import listing, plural

_HOW_TO_READ = (
    "p is about these settings: how often swapping the two entries' answers, setting by setting, opens as wide a "
    "gap. The interval is about other settings like them, so it can hold zero when p is small. It takes "
    f"{MIN_SETTINGS} settings; that of net benefit takes {MIN_FAILING_SETTINGS} failing ones, and that both entries "
    "approve a run. No p here is corrected for their number. --format json lists every query."
)
_PEAK_CAUTION = (
    "On one suite, the interval of peak error can be too narrow for two entries that differ on only a few settings: "
    "in such a trial it covered under 90%."
)


def comparison_report(result: Comparison, *, could_pool: bool, verbose: bool = False) -> list[Part]:
    """The verdicts and their figures. `could_pool` says whether `--suite all` would bring in more settings."""
    parts, kind = (result.per_track, "track") if result.per_suite is None else (result.per_suite, "suite")
    is_overall = kind == "suite" and bool(result.differences)
    peaks = result.differences.get("peak_mae_mib")
    cautions = [_PEAK_CAUTION] if peaks and peaks.interval and not is_overall else []
    answer: list[Part] = [
        [f"A: {result.a}", f"B: {result.b}"],
        [result.verdict, *_other_verdicts(result)],
        EACH_SETTING if is_overall else "",
        _metrics(result) if result.differences else "",
        _sides(result, verbose),
        _what_would_tell(result, could_pool) + cautions,
    ]
    if verbose or not result.differences:
        table = _parts(parts, kind) if parts else ""
        return [*answer, EACH_QUERY if is_overall else "", table, _HOW_TO_READ, Verbatim([result.signature])]
    return [*answer, Verbatim([f"--verbose adds each {kind}, and how to read p and the interval.", result.signature])]


def _hides_interval(result: Comparison, name: str) -> bool:
    return any(summary.hides_interval(name) for summary in result.summaries)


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
        outcome = difference.outcome(difference.p_value < ALPHA)
        if _is_identical(result, name, difference):
            words = "identical"
        elif outcome is Outcome.not_shown_to_differ:
            words = "not shown to differ"
        elif _hides_interval(result, name):
            words = f"{better} is better on these settings"
        elif outcome is Outcome.ahead_here:
            words = f"{better} is ahead here, but that could reverse on other settings"
        else:
            words = f"{better} is ahead"
        title = METRICS[name].title.removesuffix(" (MiB)").capitalize()
        lines.append(f"{title}: {words}.")
    return lines


def _what_would_tell(result: Comparison, could_pool: bool) -> list[str]:
    if result.outcome is not Outcome.not_shown_to_differ:
        return []
    peaks = "peak error" if "peak_mae_mib" in result.differences else "peak error, if both give peaks"
    more = ", or the settings of every suite: pass --suite all" if could_pool else ""
    return [f"Not shown to differ does not mean equal. What could show a small gap is {peaks}{more}."]


def _interval(result: Comparison, name: str, decimals: int = 2) -> str:
    difference = result.differences[name]
    if _is_identical(result, name, difference):
        return "identical"
    return span(None if _hides_interval(result, name) else difference.interval, f"+.{decimals}f")


def _metrics(result: Comparison) -> Grid:
    rows = []
    for name, difference in result.differences.items():
        decimals = 0 if METRICS[name].format.endswith(".0f") else 4
        values = [f"{value:z,.{decimals}f}" for value in (difference.a, difference.b)]
        gap, interval = f"{difference.difference:+z,.{decimals}f}", _interval(result, name, min(decimals, 2))
        rows.append([METRICS[name].title, *values, gap, interval, figure(difference.p_value, ".2g")])
    return Grid(["", "A", "B", "A - B", "95% interval", "p"], rows, "lrrrrr")


def _sides(result: Comparison, verbose: bool) -> list[str]:
    lines, bounds = [], []
    for side, summary, only in zip("AB", result.summaries, (result.only_a, result.only_b), strict=False):
        failures = plural(summary.approved_memory_failure, "memory failure")
        settings = plural(summary.approved_memory_failure_settings, "setting")
        ending = f": {listing(only, 2)}" if only and verbose else "."
        right = plural(len(only), "query", "queries")
        lines.append(f"{side} approves {failures}, in {settings}, and alone gets {right} right{ending}")
        if summary.failing_settings:
            bounds.append(f"{side} {summary.approved_memory_failure_bound:.0%}")
    return lines + ([f"95% bound on the share of failing settings approved: {', '.join(bounds)}."] if bounds else [])


def _parts(parts: dict[str, Comparison], kind: str) -> Grid:
    rows = [
        [
            name,
            f"{part.macro_f1.difference:+z.3f}",
            _interval(part, "macro_f1"),
            figure(part.macro_f1.p_value, ".2g"),
            len(part.only_a),
            len(part.only_b),
        ]
        for name, part in parts.items()
        if part.macro_f1
    ]
    return Grid(
        [kind, "macro-F1\nA - B", "95% interval", "p in\nmacro-F1", "only A\nright", "only B\nright"], rows, "lrrrrr"
    )
