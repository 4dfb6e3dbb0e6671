"""stage_model: budget each stage of a run, and fit a few physical terms to the task's sources.

docs/stage-model.md gives the reasoning. The form and every constant here were chosen with the labels of
all three bundled suites in view. The model is frozen: a change needs a new name.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlvrambench.files.reading import MIB
from rlvrambench.predictors.builtin.terms import Terms, column
from rlvrambench.states import ABOVE, FAILURE, STATES, WITHIN, Bools, Floats, Ints, decode
from rlvrambench.suite.columns import CONFIG_KINDS, MEASURED_PEAK, PREDICTED, PREDICTED_PEAK, PROBABILITIES
from rlvrambench.suite.tasks import Task

STAGES = ("vllm_start", "generation", "weight_sync", "actor_update")

# Each term's prior mean, its spread, and how far one device's value may stray from that of all devices.
PRIORS = {
    "context": (2500, 500, 500),  # MiB: GPU contexts, collectives, graphs
    "sequence": (5, 2, 2),  # MiB for each sequence that vLLM may run at once
    "residue": (8, 1, 1),  # fp32 copies of one layer that loading leaves in the allocator
    "buffers": (6500, 1000, 4000),  # MiB in flight while weights go from trainer to vLLM
    "drift": (300, 150, 150),  # MiB of fragmentation for each tenfold in steps
    "batch": (1, 0.1, 0.2),  # training memory, as a multiple of its formula
    "held": (1, 0, 1),  # the share of the trainer's memory that it has not given back when vLLM wakes
}
MEAN, SHARED_SD, DEVICE_SD = np.array(list(PRIORS.values()), dtype=np.float64).T

VISIBLE = 0.99  # of the capacity, which is what vLLM takes its share of
NOISE_MIB = 250  # between runs that the budget cannot tell apart
BATCH_NOISE = 0.2  # of training memory, which follows real sequence lengths that no setting gives
SIZE_DOUBT = 0.15  # of the bf16 weights by which a target differs from its nearest source
SHARD_DOUBT = 0.1  # likewise of the shards, which follow the GPU count
DEVICE_DOUBT = 0.03  # of the capacity, if that source ran on another device
RECIPE_DOUBT = 0.25  # of the capacity, if no source shares the target's recipe
SOFTNESS_MIB = 100  # rounds the corner between two stages, so that the fit has one answer
SAME_DEVICE = 0.02  # capacities this close are one kind of device
MAX_FAILURE_RISK = 0.15
RECIPE = ("algorithm", "adaptation", "rollout_tp_size")


@dataclass(frozen=True)
class Budget:
    """Each stage's memory, in MiB, as a linear function of the terms."""

    fixed: Floats  # (runs, stages)
    slopes: Floats  # (runs, stages, terms)
    batch: Floats  # (runs,): activations and logits of one training pass and one scoring pass

    def stages(self, terms: Floats) -> Floats:
        """(runs, stages), from terms shaped (runs, terms)."""
        return np.asarray(self.fixed + np.einsum("rst,rt->rs", self.slopes, terms))


def tokens_per_sequence(cap: Floats) -> Floats:
    """Padding is removed, and sequences mostly end well before their cap."""
    return np.maximum(cap / 6, np.minimum(cap, 512))


def _tenfolds(frame: pd.DataFrame) -> Floats:
    return np.log10(column(frame, "total_training_steps"))


def budget(frame: pd.DataFrame) -> Budget:
    t = Terms(frame)
    tokens = tokens_per_sequence(t.S)
    batch = t.activations(t.b * tokens) + t.logits((t.b + t.c / 2) * tokens)
    engine, shards, resident = VISIBLE * t.reservation, t.shards, ~t.parameter_offload
    layer = 4 * t["largest_layer_parameters"] / MIB
    always = {
        "sequence": column(frame, "max_num_seqs"),
        "drift": _tenfolds(frame),
    }
    stages: list[tuple[Floats, dict[str, Floats | int]]] = [
        (engine + resident * shards, {"residue": resident * layer}),
        (engine + resident * shards, {"context": 1, "held": ~resident * shards + batch}),
        (np.where(t.free_cache_engine, 2 * t.P / MIB, engine) + 1.5 * shards, {"buffers": 1, "held": batch}),
        (~t.free_cache_engine * engine + shards + t.adam, {"context": 1, "batch": batch + 2 * layer}),
    ]
    slopes = np.zeros((len(frame), len(STAGES), len(PRIORS)))
    for stage, (_, uses) in enumerate(stages):
        for term, slope in (always | uses).items():
            slopes[:, stage, list(PRIORS).index(term)] = slope
    return Budget(np.column_stack([fixed for fixed, _ in stages]), slopes, batch)


def least_share(frame: pd.DataFrame) -> Floats:
    """The vLLM share below which its bf16 weights and the cache of one sequence do not fit in it."""
    t = Terms(frame)
    cache = 4 * t.L * t["kv_heads"] * t["head_dim"] * column(frame, "max_model_len", t.S)
    return (2 * t.P + cache) / column(frame, "rollout_tp_size") / MIB / (VISIBLE * t.C)


@dataclass(frozen=True)
class Estimate:
    peak: Floats
    spread: Floats  # one standard deviation of the peak
    stage: Ints
    probabilities: Floats  # (runs, 3)
    states: Ints
    starved: Bools  # vLLM's share cannot hold the model


class StageModel:
    """The terms, fitted to some measured runs."""

    def __init__(self, sources: pd.DataFrame) -> None:
        # In an order of their own, so that not even the last digit follows their ids.
        facts = [*(name for name, kind in CONFIG_KINDS.items() if kind), "parameters", "observed_state", MEASURED_PEAK]
        sources = sources.sort_values([name for name in facts if name in sources])
        # A run that vLLM could not load failed for lack of a share, which says nothing about the peak.
        starved = column(sources, "vllm_gpu_memory_utilization") < least_share(sources)
        failed = (sources["observed_state"] == STATES[FAILURE]).to_numpy()
        self.sources = sources[np.where(failed, ~starved, sources[MEASURED_PEAK].notna())]
        self.devices = np.unique(Terms(self.sources).C)
        self.devices = self.devices[np.diff(self.devices, prepend=-1) > SAME_DEVICE * self.devices]
        self.terms = self._fit()
        self.misfit = self._misfit()

    def device_of(self, frame: pd.DataFrame) -> Ints:
        """Each run's place in `devices`; one past the end for a device that no source ran on."""
        gaps = np.abs(self.devices / Terms(frame).C[:, None] - 1)
        return np.asarray(np.column_stack([gaps, np.full(len(frame), SAME_DEVICE)]).argmin(axis=1))

    def _fit(self) -> Floats:
        """(devices + 1, terms): the most probable terms of each device, and then of an unknown one."""
        from scipy.optimize import least_squares

        sources, count = self.sources, len(self.devices)
        if not count:
            return np.array([MEAN])
        plan, device = budget(sources), self.device_of(sources)
        failed = (sources["observed_state"] == STATES[FAILURE]).to_numpy()
        measured = np.where(failed, Terms(sources).C + NOISE_MIB, column(sources, MEASURED_PEAK, 0))
        # Repeats of one model on one device share its quirks, so together they weigh as six runs at most.
        _, group, size = np.unique(np.c_[device, Terms(sources).P], axis=0, return_inverse=True, return_counts=True)
        noise = NOISE_MIB * np.sqrt(np.maximum(size[group.ravel()] / 6, 1))

        def unpack(z: Floats) -> Floats:
            shared, own = np.split(z.reshape(count + 1, -1), [1])
            return np.asarray(MEAN + shared * SHARED_SD + np.r_[own, 0 * shared] * DEVICE_SD)

        def residuals(z: Floats) -> Floats:
            stages = plan.stages(unpack(z)[device])
            error = (SOFTNESS_MIB * np.logaddexp.reduce(stages / SOFTNESS_MIB, axis=1) - measured) / noise
            error = np.where(failed, np.minimum(error, 0), error)  # a failure is only a lower bound
            robust = error * np.sqrt(2 / (1 + np.sqrt(1 + error**2)))  # an outlier costs its size, not its square
            return np.concatenate([robust, z])

        start = np.zeros((count + 1) * len(PRIORS))
        best = least_squares(residuals, start, jac="3-point", xtol=1e-12, ftol=1e-14, gtol=1e-10).x
        return np.maximum(unpack(best), 0)

    def _misfit(self) -> Floats:
        """By device, as `terms`: the mean miss on completed sources. An unknown device gets the worst."""
        completed = self.sources[self.sources[MEASURED_PEAK].notna()]
        device, slots = self.device_of(completed), len(self.terms)
        misses = np.abs(budget(completed).stages(self.terms[device]).max(axis=1) - column(completed, MEASURED_PEAK))
        means = np.bincount(device, misses, slots) / np.maximum(np.bincount(device, minlength=slots), 1)
        return np.append(means[:-1], means.max())

    def estimate(self, targets: pd.DataFrame) -> Estimate:
        from scipy.special import ndtr

        t, plan, device = Terms(targets), budget(targets), self.device_of(targets)
        stages = self._above_failures(plan.stages(self.terms[device]), device)
        spreads = self._spreads(targets, plan, device)
        starved = t["vllm_gpu_memory_utilization"] < least_share(targets)
        # A run is as safe as its least safe stage.
        within, survives = (ndtr((edge[:, None] - stages) / spreads).min(axis=1) * ~starved for edge in (t.M, t.C))
        within = np.minimum(within, survives)
        stage, peak = stages.argmax(axis=1), stages.max(axis=1)
        above, fails = survives - within, 1 - survives
        vouched = (fails <= MAX_FAILURE_RISK) & ~self._other_recipe(targets)
        # A run that should fit but is not vouched for is above_margin; any other gets its likelier refusal.
        fits = (peak <= t.M) & ~starved
        states = np.where(fits, np.where(vouched, WITHIN, ABOVE), np.where(fails > above, FAILURE, ABOVE))
        return Estimate(
            peak=peak,
            spread=spreads[np.arange(len(stage)), stage],
            stage=np.where(starved, 0, stage),
            probabilities=np.column_stack([within, above, fails]),
            states=states,
            starved=starved,
        )

    def _above_failures(self, stages: Floats, device: Ints) -> Floats:
        """A run that needs as much in every stage as one that failed on its device needs at least as much."""
        failed = self.sources[self.sources["observed_state"] == STATES[FAILURE]]
        ran_on, lift = self.device_of(failed), np.zeros(len(stages))
        needs = budget(failed).stages(self.terms[ran_on])
        for need, where, capacity in zip(needs, ran_on, Terms(failed).C, strict=True):
            beyond = (device == where) & (stages >= need - 1).all(axis=1)
            lift = np.maximum(lift, beyond * (capacity + NOISE_MIB - need.max()))
        return stages + lift[:, None]

    def _spreads(self, targets: pd.DataFrame, plan: Budget, device: Ints) -> Floats:
        """(runs, stages): noise, misfit, and a share of whatever lies between the target and its nearest source."""
        t, s = Terms(targets), Terms(self.sources)
        term = dict(zip(PRIORS, self.terms[device].T, strict=True))
        batch_share = np.column_stack([0 * plan.batch, term["held"], term["held"], term["batch"]])
        variance = NOISE_MIB**2 + (BATCH_NOISE * batch_share * plan.batch[:, None]) ** 2
        variance += (self.misfit[device] ** 2 + (term["drift"] * _tenfolds(targets)) ** 2)[:, None]
        # The last source is imaginary, so that there is always one: no model, on no known device.
        targets_at = np.column_stack([SIZE_DOUBT * 2 * t.P / MIB, SHARD_DOUBT * t.shards])
        sources_at = np.vstack([np.column_stack([SIZE_DOUBT * 2 * s.P / MIB, SHARD_DOUBT * s.shards]), [0, 0]])
        ran_on = np.append(self.device_of(self.sources), -1)
        nearest = [
            (((sources_at - place) ** 2).sum(axis=1) + (DEVICE_DOUBT * capacity * (ran_on != where)) ** 2).min()
            for place, capacity, where in zip(targets_at, t.C, device, strict=True)
        ]
        unmeasured = (RECIPE_DOUBT * t.C * self._other_recipe(targets)) ** 2
        return np.asarray(np.sqrt(variance + (nearest + unmeasured)[:, None]))

    def _other_recipe(self, targets: pd.DataFrame) -> Bools:
        """Whether no source shares the run's algorithm, adaptation and tensor parallelism."""
        names = [name for name in RECIPE if name in targets and name in self.sources]

        def recipes(frame: pd.DataFrame) -> list[tuple[str, ...]]:
            cells = frame[names].to_numpy(dtype=object)
            return [tuple(str(cell).casefold().removesuffix(".0") for cell in row) for row in cells]

        measured = set(recipes(self.sources))
        return np.array([recipe not in measured for recipe in recipes(targets)], dtype=bool)


def predict(task: Task) -> pd.DataFrame:
    estimate = StageModel(task.sources).estimate(task.targets)
    return pd.DataFrame(
        {
            PREDICTED: decode(estimate.states),
            PREDICTED_PEAK: estimate.peak,
            **dict(zip(PROBABILITIES, estimate.probabilities.T, strict=True)),
            "limiting_stage": np.array(STAGES)[estimate.stage],
        }
    )
