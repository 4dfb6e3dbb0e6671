"""From each stage's peak and spread to probabilities and a label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.predictors.builtin.terms import Terms
from rlvrambench.states import ABOVE, FAILURE, WITHIN, Bools, Floats, Ints, decode
from rlvrambench.suite.columns import LIMITING_STAGE, PREDICTED, PREDICTED_PEAK, PROBABILITIES

MAX_FAILURE_RISK = 0.15


@dataclass(frozen=True)
class Estimate:
    """What a stage model says of some runs. Each array has one value for each run, and sizes are MiB on one GPU.

    Attributes:
        peak: The largest stage.
        spread: One standard deviation of the peak.
        stage: The limiting stage, as a place among the keys of `parts`; the first if the run is `starved`.
        stage_peaks: (runs, stages): each stage's peak.
        parts: By stage and then by part name, the memory that adds up to each stage's peak.
        probabilities: (runs, 3): the chance of each label.
        states: The label, as a place in `STATES`.
        least_share: The smallest share in which vLLM can start.
        starved: Whether the run's share is below that.
    """

    peak: Floats
    spread: Floats
    stage: Ints
    stage_peaks: Floats
    parts: dict[str, dict[str, Floats]]
    probabilities: Floats
    states: Ints
    least_share: Floats
    starved: Bools

    def answers(self) -> pd.DataFrame:
        """Put the estimate as a predictor returns it.

        Returns:
            The label, peak, probabilities and limiting stage of each run.
        """
        return pd.DataFrame(
            {
                PREDICTED: decode(self.states),
                PREDICTED_PEAK: self.peak,
                **dict(zip(PROBABILITIES, self.probabilities.T, strict=True)),
                LIMITING_STAGE: np.array(list(self.parts))[self.stage],
            }
        )


def decide(
    runs: pd.DataFrame, parts: dict[str, dict[str, Floats]], spreads: Floats, least_share: Floats, approvable: Bools
) -> Estimate:
    """Label some runs, taking each stage to be normal around the sum of its parts.

    Args:
        runs: One row for each run.
        parts: By stage and then by part name, each run's MiB.
        spreads: (runs, stages): one standard deviation of each stage.
        least_share: The smallest share in which vLLM can start.
        approvable: False for a run that may not be approved however well it seems to fit.

    Returns:
        The estimate.
    """
    t = Terms(runs)
    stage_peaks = np.column_stack([np.sum(list(stage.values()), axis=0) for stage in parts.values()])
    peak, largest = stage_peaks.max(axis=1), stage_peaks.argmax(axis=1)
    starved = t["vllm_gpu_memory_utilization"] < least_share

    survives = np.where(starved, 0, _chance_under(t.C, stage_peaks, spreads))
    within = np.minimum(_chance_under(t.M, stage_peaks, spreads), survives)
    above, fails = survives - within, 1 - survives

    should_fit = (peak <= t.M) & ~starved
    vouched_for = approvable & (fails <= MAX_FAILURE_RISK)
    if_it_should_fit = np.where(vouched_for, WITHIN, ABOVE)
    likelier_refusal = np.where(fails > above, FAILURE, ABOVE)
    return Estimate(
        peak=peak,
        spread=spreads[np.arange(len(runs)), largest],
        stage=np.where(starved, 0, largest),
        stage_peaks=stage_peaks,
        parts=parts,
        probabilities=np.column_stack([within, above, fails]),
        states=np.where(should_fit, if_it_should_fit, likelier_refusal),
        least_share=least_share,
        starved=starved,
    )


def _chance_under(limit: Floats, stage_peaks: Floats, spreads: Floats) -> Floats:
    """A run is as safe as its least safe stage."""
    from scipy.special import ndtr

    room_in_spreads = (limit[:, None] - stage_peaks) / spreads
    return np.asarray(ndtr(room_in_spreads.min(axis=1)))
