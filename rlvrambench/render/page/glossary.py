"""The words that the page explains."""

from dataclasses import dataclass

from rlvrambench.scoring.metrics import SORTS
from rlvrambench.scoring.resampling import ALPHA, MIN_DIFFERING, MIN_SETTINGS
from rlvrambench.scoring.summary import MIN_FAILING_SETTINGS
from rlvrambench.states import DEFAULT_MARGIN_MIB


@dataclass(frozen=True)
class Term:
    """A word as the page shows it, and what it means."""

    name: str
    meaning: str


_WORDS = {
    "run": Term(
        "run",
        "One training job that improves a language model by reinforcement learning. The VERL library trains the "
        "model, and vLLM generates its answers on the same GPUs.",
    ),
    "label": Term(
        "label",
        "What happened to a run. Within margin: it finished with the safety margin free, and is called usable. "
        "Above margin: it finished with less. Memory failure: it ran out of memory. "
        f"The margin is {DEFAULT_MARGIN_MIB:,} MiB unless a suite sets another.",
    ),
    "approve": Term("approve", "To predict that a run fits, with the safety margin free."),
    "peak": Term("peak", "The most memory that a run used on any one GPU. 1,024 MiB are 1 GiB."),
    "query": Term(
        "query",
        "One question: given some measured runs, called its sources, will this other run fit? A run can be asked "
        "about from several sources, and counts of runs count it each time.",
    ),
    "setting": Term(
        "setting",
        "A group of runs so alike that they are one piece of evidence: the same model, GPUs, batch and memory "
        "options. Intervals and tests rest on settings, not on queries.",
    ),
    "suite": Term("suite", "A set of queries with measured answers. Its tracks each test one kind of prediction."),
    "rank": Term(
        "rank",
        "1 is best. Ties go to the higher macro-F1, then to fewer failures approved, then to accuracy; entries that "
        "are still equal share a rank. A pooled entry has none, nor has one without the figure that ranks.",
    ),
    "entry": Term(
        "entry",
        "One way of predicting. Those marked ours were made by the project that keeps this board. Where they were "
        "tuned with the labels in view, expect them to do worse on new runs.",
    ),
    "interval": Term(
        "95% interval",
        "How far a score could move with another choice of settings. It is a bootstrap, padded with one imaginary "
        "setting for the cases that a small suite has not met, so it is wider than a plain one. It says nothing "
        f"about a new model or device, and takes at least {MIN_SETTINGS} settings. That of net benefit is shown only "
        f"where {MIN_FAILING_SETTINGS} or more settings failed, and for an entry that approves some run; elsewhere, "
        "read the bound on failures approved.",
    ),
    "weighted": Term(
        "weighted",
        "Overall, each setting counts once in a score or a mean, however many queries ask about it. On a suite or a "
        "track, each query counts once. Counts and the confusion matrix are always of queries, so a weighted figure "
        "cannot be worked out from them.",
    ),
    "p_value": Term(
        "p against the leader",
        "How often chance alone would open so wide a gap, in the metric that is named, between this entry and the "
        f"one at rank 1, by a paired permutation test of the settings. Under {ALPHA}, with at least {MIN_DIFFERING} "
        "settings answered differently, the two are shown to differ. A higher p does not show them to be equal. Only "
        "that of macro-F1 overall is corrected for the number of entries, by Holm's method.",
    ),
    "has_code": Term(
        "has code",
        "The entry is a baseline, or is stored with the code that made it, so anyone can run it again and compare "
        "the answers. Only reading the code shows whether labels are built into it. Without code, the answers are "
        "taken on trust.",
    ),
    "label_use": Term(
        "label use",
        "What the author declares, which nobody checks; strongest claim first. blind: made without seeing the "
        "suite's labels. post_hoc: the labels may have been seen while making it. undeclared: a loose file. pooled: "
        "fitted on this benchmark's outcomes from outside the task, so never ranked. Overall, the weakest claim "
        "counts.",
    ),
    "outside_data": Term(
        "outside data",
        "Measurements or simulations from outside this benchmark, on which the author declares that the entry was "
        "trained. Such an entry is ranked like any other.",
    ),
}
_METRICS = {
    name: Term(metric.title, f"{metric.meaning} {str(metric.better).capitalize()} is better.")
    for name, metric in SORTS.items()
}

TERMS = _WORDS | _METRICS
