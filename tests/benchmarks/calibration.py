"""How often the intervals cover the truth, and the paired tests cry wolf: python tests/benchmarks/calibration.py

A population is the settings of a scope, with one predictor's counts or errors on each. A trial draws a suite of as
many settings from it, with replacement, and asks whether that suite's interval holds the population's figure.
All of it takes about an hour. Arguments pick scopes, or `labels` or `losses`: calibration.py labels core
"""

import itertools
import sys
from functools import cache

import numpy as np

from rlvrambench import load_suite
from rlvrambench.predictors.builtin.registry import BUILT_INS
from rlvrambench.ranking.lookup import answers_to, find_entry
from rlvrambench.scoring import counts as formulas
from rlvrambench.scoring import resampling
from rlvrambench.scoring.metrics import LABEL_SCORES, LOSSES, loss_totals
from rlvrambench.scoring.scope import load_scope

CORE = load_suite("core")
TRIALS, RESAMPLES = 2000, 1000
SCOPES = ("core", "scale", "hardware", "frontier", "all")


@cache
def sample(name, suite):
    scope = load_scope(suite)
    return scope.sample(answers_to(find_entry(name, scope.suites), scope))


def baseline(name, suite="core"):
    return sample(name, suite).weighted_by_setting


def errors(metric, suite):
    """By baseline that has this error: its totals for each setting."""
    totals = {name: loss_totals(sample(name, suite)) for name in BUILT_INS}
    return {name: its[metric] for name, its in totals.items() if metric in its}


def scores(counts):
    labels = formulas.observed_labels(counts)
    return {name: score.of_counts(counts, labels) for name, score in LABEL_SCORES.items()}


def by_query(counts, resamples, seed):
    total = counts.sum(axis=0)
    drawn = np.random.default_rng(seed).multinomial(total.sum(), total.ravel() / total.sum(), resamples)
    return {name: np.quantile(values, [0.025, 0.975]) for name, values in scores(drawn.reshape(-1, 3, 3)).items()}


def share_covered(populations, truths, method, trials):
    """For each truth, the share of trials whose interval holds it. `method` takes the drawn suites and a seed."""
    draw, size, hits = np.random.default_rng(0), len(populations[0]), []
    for trial in range(trials):
        chosen = draw.integers(size, size=size)
        intervals = method(*(population[chosen] for population in populations), trial)
        hits.append(
            [low - 1e-12 <= truth <= high + 1e-12 for truth, (low, high) in zip(truths, intervals, strict=True)]
        )
    return np.mean(hits, axis=0)


def coverage(population, method, trials, resamples=RESAMPLES):
    """Of the intervals of each label score."""
    truths = scores(population.sum(axis=0)).values()
    return share_covered([population], truths, lambda drawn, seed: method(drawn, resamples, seed).values(), trials)


def difference_coverage(a, b, trials, resamples=RESAMPLES):
    """Of the intervals of A minus B in each label score."""
    truths = np.subtract(*(list(scores(counts.sum(axis=0)).values()) for counts in (a, b)))
    return share_covered(
        [a, b], truths, lambda x, y, seed: resampling.difference_intervals(x, y, resamples, seed).values(), trials
    )


def mean_error(totals):
    return totals[:, 0].sum() / totals[:, 1].sum()


def error_coverage(totals, most, trials, resamples=RESAMPLES):
    return share_covered(
        [totals], [mean_error(totals)], lambda x, seed: [resampling.loss_interval(x, most, resamples, seed)], trials
    )


def error_difference_coverage(a, b, most, trials, resamples=RESAMPLES):
    truth = mean_error(a) - mean_error(b)
    return share_covered(
        [a, b], [truth], lambda x, y, seed: [resampling.loss_difference_interval(x, y, most, resamples, seed)], trials
    )


def labels_differ(a, b, resamples, seed):
    return [resampling.shown_to_differ(p, a, b) for p in resampling.p_values(a, b, resamples, seed).values()]


def errors_differ(a, b, resamples, seed):
    return resampling.loss_p_values({"loss": a}, {"loss": b}, resamples, seed)["loss"] < resampling.ALPHA


def false_alarms(a, b, trials, resamples=RESAMPLES, differ=labels_differ):
    """The share of verdicts of a difference, when each setting's two answers are dealt out by a coin."""
    draw, alarms = np.random.default_rng(0), 0
    for trial in range(trials):
        swap = draw.random((len(a), *[1] * (a.ndim - 1))) < 0.5
        alarms += np.array(differ(np.where(swap, a, b), np.where(swap, b, a), resamples, trial), dtype=int)
    return alarms / trials


def synthetic_cases():
    """Predictors of core that are perfect, or always wrong, except on a few settings or on one label."""
    largest = np.argsort(-np.bincount(CORE.setting), kind="stable")
    for count, flipped in itertools.product((1, 2, 3, 4), (False, True)):
        wrong = np.isin(CORE.setting, largest[:count]) != flipped
        yield np.where(wrong, (CORE.observed + 1) % 3, CORE.observed)
    for code, shift in itertools.product(range(3), (1, 2)):
        states = np.where(CORE.observed == code, (code + shift) % 3, CORE.observed)
        yield states
        sizes = np.bincount(CORE.setting[CORE.observed == code])
        yield np.where(CORE.setting == sizes.argmax(), states, CORE.observed)


def report(what, shares):
    """The range over the cases, for each figure."""
    shares = np.array(shares).reshape(len(shares), -1)
    ranges = ", ".join(f"{low:.1%} to {high:.1%}" for low, high in zip(shares.min(0), shares.max(0), strict=True))
    print(f"{what} ({len(shares)} cases): {ranges}", flush=True)


def label_figures(suite):
    counts = {name: baseline(name, suite) for name in BUILT_INS}
    shares = [coverage(each, resampling.intervals, TRIALS) for each in counts.values()]
    report(f"{suite}: {', '.join(LABEL_SCORES)}", shares)
    print("  the lowest are of", ", ".join(list(counts)[place] for place in np.argmin(shares, axis=0)))
    if suite == "core":
        report("core: the same, resampling queries", [coverage(each, by_query, TRIALS) for each in counts.values()])
        cases = [formulas.confusion_by(CORE.setting, CORE.observed, states) for states in synthetic_cases()]
        report("core: synthetic predictors", [coverage(each, resampling.intervals, TRIALS) for each in cases])
    ours = counts.pop("stage_model")
    report(f"{suite}: their differences", [difference_coverage(ours, each, TRIALS) for each in counts.values()])
    report(f"{suite}: their false alarms", [false_alarms(ours, each, TRIALS) for each in counts.values()])


def error_figures(suite, metric):
    totals, most = errors(metric, suite), LOSSES[metric].most
    report(f"{suite}: {metric}", [error_coverage(each, most, TRIALS) for each in totals.values()])
    ours, others = totals.pop("stage_model"), totals.values()
    report(f"{suite}: its differences", [error_difference_coverage(ours, each, most, TRIALS) for each in others])
    report(f"{suite}: its false alarms", [false_alarms(ours, each, TRIALS, differ=errors_differ) for each in others])


if __name__ == "__main__":
    print(f"{TRIALS:,} trials of {RESAMPLES:,} resamples; each difference is stage_model's from another baseline")
    scopes = [word for word in sys.argv[1:] if word not in ("labels", "losses")]
    for suite in scopes or SCOPES:
        if "labels" not in sys.argv:
            for metric in LOSSES:
                error_figures(suite, metric)
        if "losses" not in sys.argv:
            label_figures(suite)
