"""How far the stage models' scores lean on their priors: python tests/benchmarks/ablation.py.

Each row changes one prior, refits every task, and gives the queries right, with the failures approved in brackets.
"""

from dataclasses import replace

from rlvrambench import load_suite, predict, score
from rlvrambench.predictors.builtin.stage_model import StageModel
from rlvrambench.predictors.builtin.stage_model_2 import StageModel2

SUITES = ("core", "scale", "hardware", "frontier")
MODELS = {"stage_model": StageModel, "stage_model_2": StageModel2}

# The term, and what its prior becomes.
ABLATIONS = {
    "as released": {},
    "*residue* 1 ± 10": {"residue": {"mean": 1, "shared_spread": 10}},
    "*held* 0": {"held": {"mean": 0}},
    "*buffers* 0 ± 10,000": {"buffers": {"mean": 0, "shared_spread": 10_000}},
    "*context* 0 ± 5,000": {"context": {"mean": 0, "shared_spread": 5_000}},
}


def with_priors(model, changes):
    priors = {term: replace(model.PRIORS[term], **fields) for term, fields in changes.items()}
    return lambda task: model(task.sources, priors).estimate(task.targets).answers()


def cell(predictor, suite):
    block = score(predict(predictor, suite=suite), suite=suite, resamples=0).overall
    return f"{block.correct} ({block.approved_memory_failure})"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    suites = [load_suite(name) for name in SUITES]
    for name, model in MODELS.items():
        print(f"\n{name}\n")
        print_row("Prior", *(f"`{suite.name}`, of {len(suite.queries)}" for suite in suites))
        print("|---" + "|--:" * len(suites) + "|")
        for label, changes in ABLATIONS.items():
            print_row(label, *(cell(with_priors(model, changes), suite) for suite in suites))
