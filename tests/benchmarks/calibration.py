"""How often the intervals cover the truth, and the paired test cries wolf: python tests/benchmarks/calibration.py

A population is a set of settings with their confusion counts. A trial draws a suite of as many settings from
it, with replacement, and asks whether that suite's interval holds the population's score.
"""

import itertools

import numpy as np

from rlvrambench import load_suite
from rlvrambench.predictors.baselines import baseline_predictions
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.scoring import counts as formulas
from rlvrambench.scoring import resampling
from rlvrambench.submission.reading import load_submission

CORE = load_suite("core")


def counts_of(states):
    return formulas.confusion_by(CORE.setting, CORE.observed, states)


def baseline(name):
    return counts_of(load_submission(baseline_predictions(name, CORE), CORE.query_set).states)


def by_query(counts, resamples, seed):
    total = counts.sum(axis=0)
    drawn = np.random.default_rng(seed).multinomial(total.sum(), total.ravel() / total.sum(), resamples)
    return {name: np.quantile(values, [0.025, 0.975]) for name, values in scores(drawn.reshape(-1, 3, 3)).items()}


def scores(counts):
    return {
        "accuracy": formulas.accuracy(counts),
        "macro_f1": formulas.macro_f1(counts, formulas.observed_labels(counts)),
    }


def coverage(population, method, trials, resamples=2000):
    """The share of trials covered, for accuracy and for macro-F1."""
    draw, truth, hits = np.random.default_rng(0), scores(population.sum(axis=0)), []
    for trial in range(trials):
        ends = method(population[draw.integers(len(population), size=len(population))], resamples, trial)
        hits.append([low - 1e-12 <= truth[name] <= high + 1e-12 for name, (low, high) in ends.items()])
    return np.mean(hits, axis=0)


def false_alarms(a, b, trials, resamples=2000):
    """The share of verdicts of a difference, when each setting's two answers are dealt out by a coin."""
    draw, alarms = np.random.default_rng(0), 0
    for trial in range(trials):
        swap = draw.random((len(a), 1, 1)) < 0.5
        alarms += resampling.verdict(np.where(swap, a, b), np.where(swap, b, a), resamples, trial)[1]
    return alarms / trials


def synthetic_cases():
    """Predictors that are perfect, or always wrong, except on a few of the largest settings."""
    largest = np.argsort(-np.bincount(CORE.setting), kind="stable")
    for count, flipped in itertools.product((1, 2, 3, 4), (False, True)):
        wrong = np.isin(CORE.setting, largest[:count]) != flipped
        name = f"{'right' if flipped else 'wrong'} only on the {count} largest settings"
        yield name, counts_of(np.where(wrong, (CORE.observed + 1) % 3, CORE.observed))
    for code, label in enumerate(("within_margin", "above_margin", "memory_failure")):
        for shift in (1, 2):
            states = np.where(CORE.observed == code, (code + shift) % 3, CORE.observed)
            yield f"perfect, but {label} is always called label {(code + shift) % 3}", counts_of(states)
            sizes = np.bincount(CORE.setting[CORE.observed == code])
            states = np.where(CORE.setting == sizes.argmax(), states, CORE.observed)
            yield f"perfect, but the largest {label} setting is called label {(code + shift) % 3}", counts_of(states)


if __name__ == "__main__":
    print("coverage of (accuracy, macro-F1) in 2,000 trials: padded by setting, then by query")
    for name in BUILT_INS:
        print(name, *(coverage(baseline(name), method, 2000) for method in (resampling.intervals, by_query)))
    for name, population in synthetic_cases():
        print(name, coverage(population, resampling.intervals, 2000))
    print("false alarms in 2,000 trials, against source_label")
    for name in BUILT_INS:
        print(name, false_alarms(baseline("source_label"), baseline(name), 2000))
