"""The report of advise: what keeps VERL from starting, the verdict and the fix first, then the estimate."""

import shlex
import textwrap
from itertools import zip_longest
from typing import Any

from rlvrambench.lab.advice.answer import NEAR, NEAR_FROM, OVER, WELL_UNDER, Advice
from rlvrambench.lab.advice.judge import APPROVED, CANNOT_VOUCH
from rlvrambench.render.document import WIDTH, Grid, Part, Verbatim
from rlvrambench.suite.columns import CAPACITY, FULL, MEASURED_PEAK, OBSERVED
from rlvrambench.text import plural, printable

_OUTLOOKS = {WELL_UNDER: "well under", NEAR: "near", OVER: "over"}
_REASONS_SHOWN, _LAUNCHES_SHOWN = 3, 16


def advice_report(advice: Advice, *, verbose: bool = False) -> list[Part]:
    """An answer; if `verbose`, with every reason, suggestion, caveat and assumed value."""
    first_part = [_sweep(advice, verbose), *_start_errors(advice), _verdict(advice, verbose), _fix(advice, verbose)]
    second_part = [*_trial(advice), _peak(advice, verbose), _memory(advice, verbose)]
    return [*first_part, *second_part, *(_details(advice) if verbose else [_summary(advice)])]


def _start_errors(advice: Advice) -> list[Part]:
    if not advice.start_errors:
        return []
    lines = [f"VERL would refuse this launch, for {plural(len(advice.start_errors), 'reason')}:"]
    for error in advice.start_errors:
        first, *rest = _wrapped(error["message"], WIDTH - 2)
        lines += [f"- {first}", *(f"  {line}" for line in rest)]
        lines += [f"    {shlex.quote(override)}" for override in error["overrides"]]
    return [Verbatim(lines)]


def _verdict(advice: Advice, verbose: bool) -> Part:
    headline = f"Verdict{' on the worst' if advice.sweep else ''}: {advice.verdict}"
    if advice.verdict == CANNOT_VOUCH:
        headline += f"; {_rough_estimate(advice)}"
    return [headline, *(advice.reasons if verbose else _first(advice.reasons, _REASONS_SHOWN, "reason"))]


def _rough_estimate(advice: Advice) -> str:
    """Where short sequences and the caps tell different stories, it has both."""
    if advice.outlook == OVER and advice.peak_at_caps_mib <= advice.device_mib:
        return "the rough estimate is over vLLM's share"
    if advice.outlook == NEAR and advice.peak_at_caps_mib <= NEAR_FROM * advice.device_mib:
        return "your own runs speak against the estimate"
    at_caps = f"the rough estimate is {_OUTLOOKS[advice.outlook]} the device's size"
    if advice.outlook == WELL_UNDER or advice.peak_at_caps_mib < 1.05 * advice.peak_mib:
        return at_caps
    return f"at the caps {at_caps} ({advice.peak_at_caps_mib:,.0f} MiB, or {advice.peak_mib:,.0f} {_lengths(advice)})"


def _lengths(advice: Advice) -> str:
    return f"at a mean of {advice.mean_tokens:,g} tokens" if advice.mean_tokens else "at typical lengths"


def _first(lines: list[str], count: int, noun: str) -> list[str]:
    if len(lines) <= count + 1:
        return lines
    return [*lines[:count], f"--verbose has {plural(len(lines) - count, f'more {noun}')}."]


def _fix(advice: Advice, verbose: bool) -> Part:
    changes = [advice.nearest_approved] if advice.nearest_approved else advice.suggestions
    if advice.heaviest_approved:
        return ""
    if changes:
        return Verbatim([line for change in changes[: None if verbose else 1] for line in _change(change)])
    if advice.verdict == APPROVED or (advice.verdict == CANNOT_VOUCH and advice.outlook != OVER):
        return ""
    return "No change of share, offload, batch size or GPU count that was tried would make it fit."


def _change(change: dict[str, Any]) -> list[str]:
    peak = f"{change['peak_at_caps_mib']:,.0f} MiB at the caps"
    if change["verdict"] == APPROVED:
        heading = f"Add this to be approved, with a peak of {peak}:"
    else:
        heading = f"Add this for a rough peak of {peak}, and then record a trial:"
    return [heading, *_continued(list(map(shlex.quote, change["overrides"])))]


def _continued(lines: list[str]) -> list[str]:
    """Lines that continue one another, so that they can be pasted into a script together."""
    *continued, last = lines
    return [*(f"  {line} \\" for line in continued), f"  {last}"]


def _trial(advice: Advice) -> list[Part]:
    if advice.trial is None:
        return []
    heading = 'To measure it, record two steps of your script, which must end in "$@", and ask again with --data runs:'
    command = ["rlvrambench record -- bash run.sh", *_wrapped(shlex.join(advice.trial), WIDTH - 4)]
    return [Verbatim([*_wrapped(heading, WIDTH), *_continued(command)])]


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _sweep(advice: Advice, verbose: bool) -> Part:
    if not advice.sweep:
        return ""
    verdicts = ["refused" if launch["start_errors"] else launch["verdict"] for launch in advice.sweep]
    counts = f"Of {plural(len(verdicts), 'launch', 'launches')}, {verdicts.count(APPROVED)} would start and be approved"
    counts += f", and VERL would refuse {verdicts.count('refused')}." if "refused" in verdicts else "."
    lines = _wrapped(counts, WIDTH)
    if advice.heaviest_approved:
        lines += ["The heaviest of those approved is:", *_continued(list(map(shlex.quote, advice.heaviest_approved)))]
    rows = [
        f"  {verdict:15}{launch['peak_at_caps_mib']:>9,.0f} MiB  "
        + " ".join(override.removeprefix("actor_rollout_ref.") for override in launch["overrides"])
        for verdict, launch in zip(verdicts, advice.sweep, strict=True)
    ]
    is_listed = verbose or len(rows) <= _LAUNCHES_SHOWN
    return Verbatim(
        [*lines, *(["", "Each, with its peak at the caps:", *rows] if is_listed else ["--verbose lists each."])]
    )


def _peak(advice: Advice, verbose: bool) -> Part:
    (low, high), at_caps, limit = advice.peak_range_mib, advice.peak_at_caps_mib, advice.margin_limit_mib
    device = f"{advice.gpu} ({advice.device_mib:,.0f} MiB)" if advice.gpu else f"{advice.device_mib:,.0f} MiB"
    is_bound = high == advice.peak_mib
    # Headroom by an estimate that the verdict does not rest on would only reassure.
    has_headroom = advice.verdict == APPROVED or at_caps > limit
    headroom = f"{limit - at_caps:+,.0f} MiB at the caps, to the limit of {limit:,.0f}"
    shown = f"{advice.peak_mib:,.0f} MiB" + ("" if is_bound else f" (95% range {low:,.0f} to {high:,.0f})")
    return [
        f"{'Model':12}{advice.model} ({advice.parameters / 1e9:.2f}B) on {advice.gpu_count} x {device}",
        *([advice.model_source] if verbose or advice.model_found_by != "id" else []),
        f"{'Bound' if is_bound else 'Estimate':12}{at_caps:,.0f} MiB at the caps",
        f"{'Typical' if not advice.mean_tokens else 'Your mean':12}{shown}",
        f"{'Headroom':12}{headroom}" if has_headroom else f"{'Limit':12}{limit:,.0f} MiB",
    ]


def _memory(advice: Advice, verbose: bool) -> Part:
    """The stages beside the parts of the limiting one, whose smallest are added up so that both are as long."""
    stages, parts = list(advice.stages.items()), list(advice.parts.items())
    if len(parts) > len(stages) and not verbose:
        largest, rest = parts[: len(stages) - 1], parts[len(stages) - 1 :]
        parts = [*largest, ("the rest", sum(size for _, size in rest))]
    left, right = ([(name, f"{size:,.0f}") for name, size in side] for side in (stages, parts))
    rows = [[*stage, *part] for stage, part in zip_longest(left, right, fillvalue=("", ""))]
    return Grid(["Stage", "MiB", f"Limiting: {advice.limiting_stage}", "MiB"], rows, "lrlr")


def _nearest(advice: Advice) -> str:
    run = advice.nearest_run
    words = [
        f"{printable(run['model_id'])} on {run['gpu_count']:g} x {run[CAPACITY]:,.0f} MiB",
        f"{printable(run['algorithm'])} with {'full training' if run['adaptation'] == FULL else 'LoRA'}",
        f"share {run['vllm_gpu_memory_utilization']:g}",
        f"micro-batch {run['actor_micro_batch']:g}",
        *(["offload"] if run["parameter_offload"] else []),
        *([] if run["free_cache_engine"] else ["cache kept"]),
    ]
    outcome = run[OBSERVED] + ("" if run[MEASURED_PEAK] is None else f" at {run[MEASURED_PEAK]:,.0f} MiB")
    return f"Nearest measured run: {', '.join(words)}: {outcome}."


def _summary(advice: Advice) -> Part:
    caveats = advice.caveats
    count = 2 if advice.verdict == APPROVED else 1  # an approval has no fix to make room for
    first, others = caveats[:count], caveats[count:]
    counts = f"{plural(len(others), 'more caveat')} and " if others else ""
    counts += plural(len(advice.assumed), "assumed value")
    return [_nearest(advice), *first, f"--verbose has {counts}."]


def _details(advice: Advice) -> list[Part]:
    ignored = plural(len(advice.ignored), "key")
    assumed = [f"  {name}={value}" for name, value in advice.assumed.items()]
    return [
        _nearest(advice),
        ["Caveats:", *(f"- {caveat}" for caveat in advice.caveats)],
        Verbatim(["Assumed:", *assumed]) if assumed else "",
        f"Ignored, as harmless or at a usual value: {ignored}, which --format json lists." if advice.ignored else "",
    ]
