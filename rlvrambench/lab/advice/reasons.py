"""Why a launch has its verdict, in sentences."""

import math
from collections.abc import Iterator

from rlvrambench.lab.advice.bounds import Ceiling, Floor, why_no_trial_can_approve
from rlvrambench.lab.advice.estimate import AS_LOGGED, MEAN_LENGTH
from rlvrambench.lab.advice.judge import APPROVED, CEILING, ESTIMATE, FLOOR, Judge, Judgement
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.columns import length_cap
from rlvrambench.states import DEFAULT_MARGIN_MIB, FAILURE, WITHIN, margin_limit


def reasons_of(judge: Judge, judged: Judgement) -> Iterator[str]:
    """The one that decided comes first."""
    if judged.ceiling and judged.rule == CEILING:
        yield _on_ceiling(judge, judged, judged.ceiling)
        return
    if judged.floor:
        yield _on_floor(judge, judged.floor)
    if judged.spare_share < 0:
        yield _on_too_small_a_share(judged)
    elif judged.rule == ESTIMATE:
        yield _on_estimate(judge, judged)
    if judged.rule is None:
        yield from why_no_trial_can_approve(judged.setup, bool(judge.spec.unseen))
    if judge.bounds and judged.verdict != APPROVED and judged.rule != FLOOR:
        yield from judge.bounds.why_no_ceiling(judged.setup, judged.spare_share)
    if judged.rule is None:
        yield from judged.limits_passed


def _on_ceiling(judge: Judge, judged: Judgement, ceiling: Ceiling) -> str:
    setup, bound = judged.setup, judged.peak_at_caps
    evidence = (
        f"Your run {judge.own.name(ceiling.run)} was no lighter, and peaked at {ceiling.peak:,.0f} MiB with full "
        f"responses. Full prompts, full batches and {setup.values[keys.STEPS]:,} steps can take that to {bound:,.0f}"
    )
    if judged.verdict == APPROVED:
        return f"{evidence}, which is under the limit. This holds for VERL {setup.launch.release}."
    if_short = judge.estimate([setup], **{MEAN_LENGTH: 1, AS_LOGGED: True}).stage_peaks[0]
    if ceiling.bound(if_short) > margin_limit(setup.device.capacity_mib):  # the further steps alone pass it
        return f"{evidence}, which passes the limit. Lower {keys.SHARE}, and record another trial."
    size = keys.UPDATE.tokens if setup.values[keys.UPDATE.dynamic] else f"{keys.PROMPT} or {keys.UPDATE.per_gpu}"
    return f"{evidence}, which passes the limit. Lower {size}."


def _on_floor(judge: Judge, floor: Floor) -> str:
    outcome = "ran out of memory" if floor.state == FAILURE else "went past the limit"
    but = (
        ""
        if floor.is_alike
        else " in all that the estimate follows. Only a trial can show that the other keys cure that"
    )
    return f"Your run {judge.own.name(floor.run)} {outcome}, and it was no heavier than this launch{but}."


def _on_estimate(judge: Judge, judged: Judgement) -> str:
    capacity, at_caps = judged.setup.device.capacity_mib, judged.peak_at_caps
    if judged.verdict == APPROVED:
        margin, release = f"{DEFAULT_MARGIN_MIB:,} MiB", judged.setup.launch.release
        return f"At the caps, the estimated peak leaves the margin of {margin} free. This holds for VERL {release}."
    if at_caps > capacity:
        how = f"is {at_caps - capacity:,.0f} MiB more than the device has"
    else:
        how = (
            "cuts into the margin" if at_caps > margin_limit(capacity) else "would fit, but is too uncertain to approve"
        )
    if judge.estimate([judged.setup]).states[0] == WITHIN:
        return f"It fits only if sequences are shorter than their caps. At the caps, the estimated peak {how}."
    return f"The estimated peak at the caps {how}."


def _on_too_small_a_share(judged: Judgement) -> str:
    setup, least = judged.setup, math.ceil(100 * judged.least_share) / 100
    length = setup.values[keys.MODEL_LENGTH]
    is_unset = keys.MODEL_LENGTH not in setup.launch.given and length > length_cap(setup.row)
    return (
        f"vLLM cannot start: it needs a share of {least:.2f} for its weights, its own work and one sequence of "
        f"{length:,} tokens{', which is what an unset max_model_len means' if is_unset else ''}."
    )
