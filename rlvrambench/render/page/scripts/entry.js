// An entry's own view. Its figures are copies of the tables' cells, so both always read the same.

function scoresRow(view, state) {
  const link = element("a", { href: addressOf({ ...state, view }) }, view.title);
  if (view === state.view) link.setAttribute("aria-current", "true");
  const heading = element("th", { scope: "row" }, link);
  const row = findRow(view, state.entry);
  if (!row) return element("tr", {}, heading, element("td", { colspan: 5 }, "not answered in full"));

  const ranked = view.rows.filter((each) => each.values.rank !== null).length;
  const failures = observed(row, FAILURE) ? `${failuresApproved(row)} of ${observed(row, FAILURE)}` : "none failed";
  return element(
    "tr",
    {},
    heading,
    element("td", {}, row.values.rank ? `${row.values.rank} of ${ranked}` : "not ranked"),
    element("td", {}, ...figureOf(row.cells.macro_f1)),
    element("td", {}, ...(row.cells.net_benefit ? figureOf(row.cells.net_benefit) : ["-"])),
    element("td", { class: failuresApproved(row) ? "unsafe" : "" }, failures),
    element("td", {}, row.labelUse),
  );
}

// Without the mark, whose note is under the table.
function figureOf(cell) {
  const aside = cell.querySelector("small");
  return [cell.firstChild.textContent.replace("~", ""), aside?.cloneNode(true) ?? ""];
}

function showConfusion(row) {
  for (const [label, tr] of [...byId("confusion").tBodies[0].rows].entries()) {
    for (const [predicted, cell] of tr.querySelectorAll("td").entries()) {
      const count = row.confusion[label][predicted];
      cell.textContent = count;
      cell.style.setProperty("--share", count / (observed(row, label) || 1));
    }
  }
}

function showFigures(view, row) {
  const columns = view.columns.slice(2).filter((column) => row.values[column.key] !== null);
  const pairs = columns.map(({ key, label, note, heading }) => {
    const popovertarget = heading.querySelector(".help").getAttribute("popovertarget");
    const term = element("button", { type: "button", class: "term", popovertarget }, label);
    const name = element("dt", {}, term, " ", element("small", {}, note));
    return element("div", {}, name, element("dd", {}, ...figureOf(row.cells[key])));
  });
  byId("entry-figures").replaceChildren(...pairs);
}

function showEntry(state) {
  const { view, entry } = state;
  const row = findRow(view, entry);
  const ours = row?.cells.name.querySelector(".ours")?.cloneNode(true) ?? "";
  byId("entry-back").href = addressOf({ ...state, entry: undefined });
  byId("entry-name").replaceChildren(...entry.nameNodes());
  byId("entry-profile").replaceChildren(ours, ...copyOf(entry.profile));

  // A track is listed if it is the one chosen, or if the entry answers it but not all of its suite.
  const standsAlone = (each) => findRow(each, entry) && !findRow(findView(each.suite, ALL), entry);
  const listed = views.filter((each) => each.track === ALL || each === view || standsAlone(each));
  byId("entry-scores").tBodies[0].replaceChildren(...listed.map((each) => scoresRow(each, state)));

  byId("entry-scope").textContent = `What it predicted ${view.title === "Overall" ? "overall" : `on ${view.title}`}`;
  byId("entry-absent").hidden = Boolean(row);
  for (const part of ["confusion", "entry-detail"]) byId(part).hidden = !row;
  if (!row) return;
  byId("unweighted").hidden = !view.columns.some((column) => column.note === "weighted");
  byId("entry-figures-scope").textContent = `${view.title}: every figure`;
  showConfusion(row);
  showFigures(view, row);
  showPeakPlot(state);
}
