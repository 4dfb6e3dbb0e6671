// A view's table: sorting, filtering, and the links and bars that only make sense with a script.

const byName = new Intl.Collator("en", { numeric: true });

// Ties stay in rank order, and cells without a value stay last, whichever way the column is sorted.
function sortedRows({ view, sort, order }) {
  const direction = order === "ascending" ? 1 : -1;
  function compare(a, b) {
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (sort === "name" ? byName.compare(a, b) : a - b);
  }
  return [...view.rows].sort((one, other) => compare(one.values[sort], other.values[sort]) || one.place - other.place);
}

function passesFilters(row, state) {
  return !(state.safe && failuresApproved(row) > 0) && !(state.blind && row.labelUse !== "blind");
}

function shownRows(state) {
  return sortedRows(state).filter((row) => passesFilters(row, state));
}

// The first click puts the best first, and the next turns the order round.
function sortBy(column) {
  const { sort, order } = readState();
  const reversed = order === "ascending" ? "descending" : "ascending";
  change({ sort: column.key, order: sort === column.key ? reversed : column.bestOrder });
}

function intervalBar(row) {
  const point = row.values.macro_f1;
  const [low = point, high = point] = row.interval;
  return element("span", { class: "bar", style: `--low: ${low}; --point: ${point}; --high: ${high}` });
}

// Done when a view is first shown, so that a board of many entries opens quickly.
function prepareTable(state) {
  for (const column of state.view.columns) {
    const button = element("button", { type: "button", class: "label" }, column.label);
    button.addEventListener("click", () => sortBy(column));
    column.heading.querySelector(".label").replaceWith(button);
  }
  for (const row of state.view.rows) {
    row.link = entryLink(row.entry, state);
    row.cells.name.scope = "row";
    row.cells.name.replaceChildren(row.link, " ", row.cells.name.querySelector(".ours") ?? "");
    row.cells.macro_f1.append(intervalBar(row));
  }
  state.view.prepared = true;
}

function countText(shown, state) {
  const filters = [state.safe && "approved no failure", state.blind && "are blind"].filter(Boolean).join(" and ");
  if (!filters) return "Choose an entry to see it in detail, a heading to sort, or a ? for its meaning.";
  return `${shown} of ${state.view.rows.length} entries ${filters}. Ranks and p-values are those of the whole table.`;
}

function showScrollHint({ section, table }) {
  if (table) section.querySelector(".sideways").hidden = table.offsetWidth <= table.parentElement.clientWidth;
}

function showTable(state) {
  const { view } = state;
  for (const each of views) each.section.classList.toggle("current", each === view);
  if (!view.table) return;
  if (!view.prepared) prepareTable(state);

  const rows = shownRows(state);
  for (const row of rows) row.link.href = addressOf({ ...state, entry: row.entry });
  view.table.tBodies[0].replaceChildren(...rows.map((row) => row.tr));
  for (const { key, heading } of view.columns) {
    if (key === state.sort) heading.setAttribute("aria-sort", state.order);
    else heading.removeAttribute("aria-sort");
  }
  const count = view.section.querySelector(".count");
  count.textContent = countText(rows.length, state);
  count.classList.toggle("hint", !state.safe && !state.blind);
  showScrollHint(view);
}

// The pickers and the switches above the table.

function showControls(state) {
  const { suite, track } = state.view;
  const suites = views.filter((view) => view.track === ALL);
  const tracks = views.filter((view) => view.suite === suite);
  const trackName = (view) => (view.track === ALL ? "All tracks" : view.track);
  byId("suite").replaceChildren(...suites.map((view) => new Option(view.title, view.suite)));
  byId("track").replaceChildren(...tracks.map((view) => new Option(trackName(view), view.track)));
  byId("suite").value = suite;
  byId("track").value = track;
  byId("track").disabled = tracks.length === 1;
  for (const name of SWITCHES) byId(name).checked = state[name];
  byId("download").disabled = !state.view.table;

  const missing = state.unknown.map(([name, value]) => `${name} “${value}”`).join(" and no ");
  byId("unknown").textContent = `This board has no ${missing}, which the address asks for.`;
  byId("unknown").hidden = !missing;
}

// A table is never sorted by a column that is out of sight.
function showMoreColumns(more) {
  const { view, sort } = readState();
  const hidesTheSort = !more && view.columns.some((column) => column.key === sort && column.onRequest);
  change(hidesTheSort ? { more, sort: "rank", order: "ascending" } : { more });
}

byId("suite").addEventListener("change", ({ target }) => change({ view: findView(target.value, ALL) }));
byId("track").addEventListener("change", ({ target }) => change({ view: findView(byId("suite").value, target.value) }));
byId("safe").addEventListener("change", ({ target }) => change({ safe: target.checked }));
byId("blind").addEventListener("change", ({ target }) => change({ blind: target.checked }));
byId("more").addEventListener("change", ({ target }) => showMoreColumns(target.checked));

// The table as CSV: the rows that are shown, in their order, with every column.

// Text that a spreadsheet would run as a formula gets a leading apostrophe, as in leaderboard.csv.
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const inert = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",;]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function csvText(state) {
  const { suite, track, columns } = state.view;
  const keys = ["suite", "track", ...columns.map((column) => column.key), "macro_f1_low", "macro_f1_high", "ours"];
  function line(row) {
    const [macro_f1_low, macro_f1_high] = row.interval;
    const more = { suite, track, macro_f1_low, macro_f1_high, label_use: row.labelUse, ours: row.entry.ours };
    const record = { ...row.values, ...more };
    return keys.map((key) => csvCell(record[key])).join(",");
  }
  return [keys.join(","), ...shownRows(state).map(line), ""].join("\n");
}

byId("download").addEventListener("click", () => {
  const state = readState();
  const name = `rlvrambench-${state.view.title.toLowerCase().replace(/\W+/g, "-")}.csv`;
  const file = new Blob([csvText(state)], { type: "text/csv;charset=utf-8" });
  element("a", { href: URL.createObjectURL(file), download: name }).click();
});
