"""The report of advise."""

from rlvrambench.advice.verdict import Advice
from rlvrambench.render.document import Part, Verbatim
from rlvrambench.render.phrases import describe_configuration
from rlvrambench.states import STATES
from rlvrambench.suite.columns import MEASURED_PEAK
from rlvrambench.text import listing


def _section(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"- {line}" for line in lines)] if lines else []


def advice_report(advice: Advice) -> list[Part]:
    low, high = advice.peak_range_mib
    run = advice.nearest_run
    measured = run["observed_state"] + ("" if run[MEASURED_PEAK] is None else f" at {run[MEASURED_PEAK]:,.0f} MiB")
    rough = advice.verdict not in STATES
    changes = [
        line
        for change in advice.suggestions
        for line in (f"For a peak of {change['peak_mib']:,.0f} MiB:", "  " + " ".join(change["overrides"]))
    ]
    no_change = advice.verdict in STATES[1:] and not changes
    return [
        [
            f"Verdict: {advice.verdict}" + (" (which does not mean that it will fail)" if rough else ""),
            *advice.reasons,
        ],
        [
            f"Model           {advice.model} ({advice.parameters / 1e9:.2f}B)",
            f"{'Rough peak' if rough else 'Peak':16}{advice.peak_mib:,.0f} MiB (95% range {low:,.0f} to {high:,.0f})",
            f"Headroom        {advice.headroom_mib:+,.0f} MiB to the limit of {advice.margin_limit_mib:,.0f}",
            f"Limiting stage  {advice.limiting_stage}",
        ],
        f"Nearest measured run: {describe_configuration(run)}, on {run['device_capacity_mib']:,.0f} MiB: {measured}.",
        Verbatim(["Smallest changes that would be approved; paste one back.", *changes]) if changes else "",
        "No change of vLLM share, offload, micro-batch or GPU count would be approved." if no_change else "",
        _section("Caveats:", advice.caveats),
        Verbatim(["Assumed:", *(f"  {name}={value}" for name, value in advice.assumed.items())])
        if advice.assumed
        else "",
        f"Ignored, as not bearing on the estimate: {listing(advice.ignored, 4)}." if advice.ignored else "",
    ]
