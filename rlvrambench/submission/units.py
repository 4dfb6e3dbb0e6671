"""Telling peaks in MiB from numbers that only stand in their column."""

import numpy as np

from rlvrambench.states import STATES, Floats
from rlvrambench.text import listing

_LEAST_PEAK_MIB = 1024  # a GPU's context and the smallest model take more
_GPU_SIZES_GIB = (4, 200)
_MOST_PEAK_MIB = 2**21  # ten times the largest GPU


def wrong_unit(peaks: Floats) -> str | None:
    """What these peaks seem to be, if not MiB. It judges them together, since one odd peak is only a bad guess."""
    if not len(peaks):
        return None
    typical, highest = float(np.median(peaks)), float(peaks.max())
    if np.isin(peaks, range(len(STATES))).all():
        return f"the peaks look like class numbers; give labels ({listing(STATES)}), or MiB"
    if highest <= 2:
        return f"the peaks (at most {highest:g}) look like shares or probabilities; give MiB"
    if highest < _LEAST_PEAK_MIB or _GPU_SIZES_GIB[0] <= typical < _GPU_SIZES_GIB[1]:
        return (
            f"the peaks (typically {typical:g}) look like GiB, or have a point as their thousands separator; "
            "give MiB, of which a GiB has 1024"
        )
    if peaks[peaks > 0].min() > _MOST_PEAK_MIB:
        unit = "bytes" if typical > 2**29 else "KiB"
        return f"the peaks (typically {typical:.3g}) look like {unit}; give MiB, which is 2**20 bytes"
    return None
