"""The report of advise: what keeps VERL from starting, the verdict and the fix first, then the estimate."""

import shlex
import textwrap
from itertools import zip_longest
from typing import Any

from rlvrambench.lab.advice.judge import APPROVED, CANNOT_VOUCH
from rlvrambench.lab.advice.verdict import NEAR, OVER, WELL_UNDER, Advice
from rlvrambench.render.document import WIDTH, Grid, Part, Verbatim, describe_configuration
from rlvrambench.suite.columns import MEASURED_PEAK, OBSERVED
from rlvrambench.text import plural

_OUTLOOKS = {WELL_UNDER: "well under", NEAR: "near", OVER: "over"}
_REASONS_SHOWN, _LAUNCHES_SHOWN = 3, 4


def advice_report(advice: Advice, *, verbose: bool = False) -> list[Part]:
    """An answer; if `verbose`, with every reason, suggestion, caveat and assumed value."""
    first_part = [*_start_errors(advice), _verdict(advice, verbose), _fix(advice, verbose), *_trial(advice)]
    second_part = [_sweep(advice, verbose), _peak(advice, verbose), _memory(advice, verbose)]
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
    headline = f"Verdict: {advice.verdict}"
    if advice.verdict == CANNOT_VOUCH:
        share_too_small = advice.outlook == OVER and advice.peak_mib <= advice.device_mib
        size = "vLLM's share" if share_too_small else "the device's size"
        headline += f"; the rough estimate is {_OUTLOOKS[advice.outlook]} {size}"
    reasons = advice.reasons if verbose else _first(advice.reasons, _REASONS_SHOWN, "reason")
    return [headline, *reasons, *_largest_mean(advice), *advice.caveats[: len(advice.pins)]]


def _largest_mean(advice: Advice) -> list[str]:
    """It is worth a line where the answer turns on the mean."""
    if advice.max_mean_tokens is None or (advice.verdict == APPROVED and advice.mean_tokens is None):
        return []
    return [f"It is approved with --mean-tokens {advice.max_mean_tokens} or less (the mean of prompt plus response)."]


def _first(lines: list[str], count: int, noun: str) -> list[str]:
    if len(lines) <= count + 1:
        return lines
    return [*lines[:count], f"--verbose has {plural(len(lines) - count, f'more {noun}')}."]


def _fix(advice: Advice, verbose: bool) -> Part:
    changes = [advice.nearest_approved] if advice.nearest_approved else advice.suggestions
    if changes:
        return Verbatim([line for change in changes[: None if verbose else 1] for line in _change(change)])
    if advice.verdict == APPROVED or (advice.verdict == CANNOT_VOUCH and advice.outlook != OVER):
        return ""
    return "No change of share, offload, batch size or GPU count that was tried would make it fit."


def _change(change: dict[str, Any]) -> list[str]:
    peak = f"{change['peak_mib']:,.0f} MiB"
    if change["verdict"] == APPROVED:
        heading = f"Add this to be approved, with a peak of {peak}:"
    else:
        heading = f"Add this for a rough peak of {peak}, which still cannot be vouched for:"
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
    approved = sum(launch["verdict"] == APPROVED for launch in advice.sweep)
    heading = f"This is the worst of {plural(len(advice.sweep), 'launch', 'launches')}, with {approved} approved."
    lines = [
        f"  {launch['verdict']:15}{launch['peak_mib']:>9,.0f} MiB  "
        + " ".join(override.removeprefix("actor_rollout_ref.") for override in launch["overrides"])
        for launch in advice.sweep
    ]
    return Verbatim([heading, *lines]) if verbose or len(lines) <= _LAUNCHES_SHOWN else heading


def _peak(advice: Advice, verbose: bool) -> Part:
    (low, high), at_caps = advice.peak_range_mib, f"{advice.peak_at_caps_mib:,.0f}"
    device = f"{advice.gpu} ({advice.device_mib:,.0f} MiB)" if advice.gpu else f"{advice.device_mib:,.0f} MiB"
    peak = "Rough peak" if advice.verdict == CANNOT_VOUCH else "Peak"
    return [
        f"{'Model':12}{advice.model} ({advice.parameters / 1e9:.2f}B) on {advice.gpu_count} x {device}",
        *([advice.model_source] if verbose or advice.model_found_by != "id" else []),
        f"{peak:12}{advice.peak_mib:,.0f} MiB (95% range {low:,.0f} to {high:,.0f}), or {at_caps} at the caps",
        f"{'Headroom':12}{advice.headroom_mib:+,.0f} MiB to the limit of {advice.margin_limit_mib:,.0f}",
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
    is_lora = str(run["adaptation"]).casefold() != "full"
    recipe = ("" if is_lora else ", full training") + (", PPO" if str(run["algorithm"]).casefold() == "ppo" else "")
    outcome = run[OBSERVED] + ("" if run[MEASURED_PEAK] is None else f" at {run[MEASURED_PEAK]:,.0f} MiB")
    return f"Nearest measured run: {describe_configuration(run)}{recipe}: {outcome}."


def _summary(advice: Advice) -> Part:
    caveats = advice.caveats[len(advice.pins) :]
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
        ["Caveats:", *(f"- {caveat}" for caveat in advice.caveats[len(advice.pins) :])],
        Verbatim(["Assumed:", *assumed]) if assumed else "",
        f"Ignored, as harmless or at a usual value: {ignored}, which --format json lists." if advice.ignored else "",
    ]
