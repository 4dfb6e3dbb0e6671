// The frame of a plot. It is drawn at its real size, so that text and marks stay large enough on a phone.

const INSET = 16; // between an axis's ends and the frame, so that marks at the ends are whole

// `share` turns a value into its place along either axis, from 0 to 1.
function plotFrame(holder, { ticks, share, tickText, xTitle, yTitle, tallest }) {
  const width = Math.max(holder.clientWidth, 280);
  const height = Math.min(width + 10, tallest);
  const box = { left: 54, right: width - 4, top: 4, bottom: height - 44 };
  const x = (value) => box.left + INSET + share(value) * (box.right - box.left - 2 * INSET);
  const y = (value) => box.bottom - INSET - share(value) * (box.bottom - box.top - 2 * INSET);

  const axes = shape("g", { class: "axes", "aria-hidden": "true" });
  for (const tick of ticks) {
    axes.append(
      shape("path", { d: `M${x(tick)} ${box.top}V${box.bottom}M${box.left} ${y(tick)}H${box.right}` }),
      shape("text", { x: x(tick), y: box.bottom + 16 }, tickText(tick)),
      shape("text", { x: box.left - 4, y: y(tick) + 4, class: "left" }, tickText(tick)),
    );
  }
  axes.append(
    shape("text", { x: (box.left + box.right) / 2, y: height - 6 }, xTitle),
    shape("text", { transform: `translate(11 ${(box.top + box.bottom) / 2}) rotate(-90)` }, yTitle),
  );
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, "aria-label": `${yTitle} against ${xTitle}` }, axes);
  holder.replaceChildren(svg);
  return { svg, box, x, y };
}

// Failures approved against usable runs rejected, with a numbered mark for each entry.

const MAX_MARKS = 30;
const MARK_RADIUS = 12;

// The nearest place where a mark covers no other. A line then ties it to its true point.
function freePlace(point, taken, box) {
  const isInside = ({ x, y }) =>
    Math.min(x - box.left, box.right - x, y - box.top, box.bottom - y) >= MARK_RADIUS;
  const isFree = ({ x, y }) =>
    taken.every((other) => Math.max(Math.abs(x - other.x), Math.abs(y - other.y)) > 2 * MARK_RADIUS + 2);
  for (let distance = 0; distance < box.right; distance += 4) {
    for (let turn = 0; turn < 1; turn += 1 / 24) {
      const angle = 2 * Math.PI * turn;
      const place = { x: point.x + distance * Math.cos(angle), y: point.y - distance * Math.sin(angle) };
      if (isInside(place) && isFree(place)) return place;
    }
  }
  return point;
}

function safetyText(row) {
  const failures = `${failuresApproved(row)} of ${observed(row, FAILURE)} failures`;
  return ` approved ${failures}, and rejected ${usableRejected(row)} of ${observed(row, WITHIN)} usable runs.`;
}

// A link to the entry.
function safetyMark(row, place, state) {
  const kind = failuresApproved(row) ? "risky" : "safe";
  const size = 2 * MARK_RADIUS;
  const corner = { x: place.x - MARK_RADIUS, y: place.y - MARK_RADIUS };
  const rank = row.values.rank ?? "-";
  const href = addressOf({ ...state, entry: row.entry });
  return shape(
    "a",
    { class: `mark ${kind}`, href, "aria-label": `${rank} ${row.entry.name}${safetyText(row)}` },
    shape("title", {}, row.entry.name),
    shape("rect", { ...corner, width: size, height: size, rx: kind === "safe" ? MARK_RADIUS : 4 }),
    shape("text", { x: place.x, y: place.y + 4 }, rank),
  );
}

function showSafetyPlot(state) {
  const passing = state.view.rows.filter((row) => passesFilters(row, state));
  const rows = passing.slice(0, MAX_MARKS);
  const canPlot = rows.length > 0 && observed(rows[0], FAILURE) > 0 && observed(rows[0], WITHIN) > 0;
  byId("safety").hidden = !canPlot;
  if (!canPlot) return;
  byId("safety-limit").textContent = passing.length > rows.length ? `Only the top ${MAX_MARKS} are shown.` : "";

  const { svg, box, x, y } = plotFrame(byId("safety-plot"), {
    ticks: [0, 0.05, 0.25, 0.5, 1],
    share: Math.sqrt,
    tickText: (tick) => `${100 * tick}%`,
    xTitle: "usable runs rejected",
    yTitle: "failures approved",
    tallest: 440,
  });
  svg.setAttribute("role", "group");
  const ties = shape("g", { class: "ties" });
  svg.append(ties);

  const readOut = (row) => byId("safety-readout").replaceChildren(row.entry.name, safetyText(row));
  const taken = [];
  for (const row of rows) {
    const point = {
      x: x(usableRejected(row) / observed(row, WITHIN)),
      y: y(failuresApproved(row) / observed(row, FAILURE)),
    };
    const place = freePlace(point, taken, box);
    const mark = safetyMark(row, place, state);
    for (const event of ["pointerenter", "focus"]) mark.addEventListener(event, () => readOut(row));
    taken.push(place);
    ties.append(shape("path", { d: `M${point.x} ${point.y}L${place.x} ${place.y}` }));
    svg.append(mark);
  }
  readOut(rows[0]);
}

// One entry's predicted peaks against the measured ones.

const peaks = JSON.parse(byId("peak-data").textContent);

// `_peaks` of site.py writes them in MiB. They come out in GiB.
function peakPoints(suite, entry, track) {
  const points = suite.predicted[entry.number].map((predicted, index) => ({
    predicted: predicted === null ? null : predicted / 1024,
    measured: suite.measured[index] / 1024,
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
  const own = peaks.filter((suite) => suite.name === view.suite);
  const suites = own.length ? own : peaks;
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
  const without = suites.filter((suite) => suite.predicted[entry.number].length === 0).map((suite) => suite.name);
  const limits = [
    beyond > 0 && `Predictions above ${end} GiB, ${beyond} in all, are drawn at the top.`,
    without.length > 0 && `It has no peaks for ${without.join(", ")}.`,
    suites.some((suite) => suite.sample) && "The suite is large, so these are an even sample of its queries.",
  ];
  byId("peak-limits").textContent = limits.filter(Boolean).join(" ");
}
