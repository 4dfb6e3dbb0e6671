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

function safetyMark(row, place) {
  const kind = failuresApproved(row) ? "risky" : "safe";
  const size = 2 * MARK_RADIUS;
  const corner = { x: place.x - MARK_RADIUS, y: place.y - MARK_RADIUS };
  return shape(
    "g",
    { class: `mark ${kind}`, tabindex: 0, role: "img", "aria-label": row.entry.name + safetyText(row) },
    shape("rect", { ...corner, width: size, height: size, rx: kind === "safe" ? MARK_RADIUS : 4 }),
    shape("text", { x: place.x, y: place.y + 4 }, row.values.rank ?? "-"),
  );
}

// Above its mark, or below where there is no room, and never past the plot's sides.
function moveNameTag(tag, name, place, box) {
  const [background, text] = tag.children;
  text.textContent = name.length > 44 ? `${name.slice(0, 41)}...` : name;
  const width = text.getComputedTextLength() + 12;
  const x = Math.max(0, Math.min(place.x - width / 2, box.right - width));
  const y = place.y > 40 ? place.y - 38 : place.y + 16;
  background.setAttribute("width", width);
  tag.setAttribute("transform", `translate(${x} ${y})`);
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
  const tag = shape("g", { class: "tag" }, shape("rect", { height: 22, rx: 4 }), shape("text", { x: 6, y: 15 }));
  const readOut = (row) => byId("safety-readout").replaceChildren(entryLink(row.entry, state), safetyText(row));
  svg.append(ties);

  const taken = [];
  for (const row of rows) {
    const point = {
      x: x(usableRejected(row) / observed(row, WITHIN)),
      y: y(failuresApproved(row) / observed(row, FAILURE)),
    };
    const place = freePlace(point, taken, box);
    const mark = safetyMark(row, place);
    function choose() {
      svg.append(tag);
      moveNameTag(tag, row.entry.name, place, box);
      readOut(row);
    }
    for (const event of ["pointerenter", "click", "focus"]) mark.addEventListener(event, choose);
    taken.push(place);
    ties.append(shape("path", { d: `M${point.x} ${point.y}L${place.x} ${place.y}` }));
    svg.append(mark);
  }
  readOut(rows[0]);
}
