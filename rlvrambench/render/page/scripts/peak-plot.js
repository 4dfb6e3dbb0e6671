// One entry's predicted peaks against the measured ones.

const UNKNOWN_PEAK = 0xffff;
const peaks = JSON.parse(byId("peak-data").textContent);

// Undoes `_packed` of peaks.py. The peaks come out in GiB.
function unpackPeaks(packed) {
  const bytes = atob(packed);
  return Array.from({ length: bytes.length / 2 }, (_, index) => {
    const steps = 256 * bytes.charCodeAt(2 * index) + bytes.charCodeAt(2 * index + 1);
    return steps === UNKNOWN_PEAK ? null : (steps * peaks.stepMib) / 1024;
  });
}

function peakPoints(suite, entry, track) {
  const measured = unpackPeaks(suite.measured);
  const points = unpackPeaks(suite.predicted[entry.number]).map((predicted, index) => ({
    predicted,
    measured: measured[index],
    failed: suite.label[index] === FAILURE,
    track: suite.tracks[suite.track[index]],
  }));
  return points.filter((point) => point.predicted !== null && (track === ALL || point.track === track));
}

// Round ticks from zero. One wild prediction must not squeeze all the others, so the axes end near twice the
// highest measured peak.
function peakTicks(points) {
  const highest = (key) => Math.max(1, ...points.map((point) => point[key]));
  const end = Math.min(Math.max(highest("measured"), highest("predicted")), 2 * highest("measured"));
  const power = 10 ** Math.floor(Math.log10(end / 6));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => end / size <= 8);
  return Array.from({ length: Math.ceil(end / step) + 1 }, (_, index) => Number((index * step).toFixed(2)));
}

function showPeakPlot({ view, entry }) {
  // The overall result is no suite, and has the points of them all.
  const own = peaks.suites.filter((suite) => suite.name === view.suite);
  const suites = own.length ? own : peaks.suites;
  const points = suites.flatMap((suite) => peakPoints(suite, entry, view.track));
  byId("peaks").hidden = points.length === 0;
  byId("no-peaks").hidden = points.length > 0;
  if (points.length === 0) return;

  const ticks = peakTicks(points);
  const end = ticks.at(-1);
  const { svg, x, y } = plotFrame(byId("peak-plot"), {
    ticks,
    share: (peak) => Math.min(peak / end, 1),
    tickText: String,
    xTitle: "measured peak (GiB)",
    yTitle: "predicted peak (GiB)",
    tallest: 520,
  });
  svg.setAttribute("role", "img");
  svg.append(shape("path", { class: "exact", d: `M${x(0)} ${y(0)}L${x(end)} ${y(end)}` }));
  for (const { measured, predicted, failed } of points) {
    const [cx, cy] = [x(measured), y(predicted)];
    if (failed) svg.append(shape("path", { class: "failed", d: `M${cx} ${cy}m0 -4l7 4l-7 4z` }));
    else svg.append(shape("circle", { class: "finished", cx, cy, r: 3 }));
  }

  const beyond = points.filter((point) => point.predicted > end).length;
  const without = suites.filter((suite) => !suite.predicted[entry.number]).map((suite) => suite.name);
  const limits = [
    beyond > 0 && `Predictions above ${end} GiB, ${beyond} in all, are drawn at the top.`,
    without.length > 0 && `It has no peaks for ${without.join(", ")}.`,
    suites.some((suite) => suite.sample) && "The suite is large, so these are an even sample of its queries.",
  ];
  byId("peak-limits").textContent = limits.filter(Boolean).join(" ");
}
