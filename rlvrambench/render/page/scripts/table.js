// A view's table: sorting, filtering, and the links that only make sense with a script.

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

function shownRows(state) {
  return sortedRows(state).filter((row) => passesFilters(row, state));
}

// The first click puts the best first, and the next turns the order round.
function sortBy(column) {
  const { sort, order } = readState();
  const reversed = order === "ascending" ? "descending" : "ascending";
  change({ sort: column.key, order: sort === column.key ? reversed : column.bestOrder });
}

// Scroll sideways until all of a column shows. The browser would count one behind the fixed names as in view.
function reveal({ table, columns }, column) {
  const [rank, name] = columns;
  if (column === rank || column === name) return;
  const frame = table.parentElement;
  const { left, right } = column.heading.getBoundingClientRect();
  const firstFree = name.heading.getBoundingClientRect().right;
  if (left < firstFree || right > frame.getBoundingClientRect().right) frame.scrollLeft += left - firstFree;
}

// Done when a view is first shown, so that a board of many entries opens quickly.
function prepareTable(state) {
  for (const column of state.view.columns) {
    const button = element("button", { type: "button", class: "label" }, column.label);
    button.addEventListener("click", () => sortBy(column));
    column.heading.querySelector(".label").replaceWith(button);
    // Not while a pointer presses it: the heading would move away before the click.
    column.heading.addEventListener("focusin", ({ target }) => target.matches(":active") || reveal(state.view, column));
  }
  for (const row of state.view.rows) {
    row.link = entryLink(row.entry, state);
    row.cells.name.scope = "row";
    row.cells.name.replaceChildren(row.link, " ", ...row.cells.name.querySelectorAll(".flag"));
  }
  state.view.prepared = true;
}

function countText(shown, state) {
  const filters = filtersOf(state).map((filter) => filter.says).join(" and ");
  if (!filters) return "Choose an entry to see it in detail, a heading to sort, or a ? for its meaning.";
  return `${shown} of ${state.view.rows.length} entries ${filters}. Ranks and p-values are those of the whole table.`;
}

function showScrollHint({ section, table }) {
  if (table) section.querySelector(".sideways").hidden = table.offsetWidth <= table.parentElement.clientWidth;
}

// The column that sorts always shows. So does one column of p-values: that of its metric, if it has one.
function foldColumns({ view, sort, more }) {
  const tests = view.columns.filter((column) => column.tests);
  const test = tests.find((column) => [column.tests, column.key].includes(sort)) ?? tests[0];
  for (const column of view.columns) {
    const shows = more || column.key === sort || (column.tests ? column === test : !column.onRequest);
    const cells = [column.heading, ...view.rows.map((row) => row.cells[column.key])];
    for (const cell of cells) cell.classList.toggle("folded", !shows);
  }
}

// A table that scrolls sideways cannot have sticky headings, so they are moved down as the page scrolls past them.
function keepHeadingsInView() {
  const table = shownFrame()?.firstElementChild;
  if (!table) return;
  const { top, height } = table.getBoundingClientRect();
  const furthest = height - 1.5 * table.tHead.offsetHeight;
  table.tHead.style.setProperty("--down", `${Math.max(0, Math.min(-top, furthest))}px`);
}

addEventListener("scroll", keepHeadingsInView);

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
  count.classList.toggle("hint", filtersOf(state).length === 0);
  foldColumns(state);
  showScrollHint(view);
  keepHeadingsInView();
  reveal(view, view.columns.find((column) => column.key === state.sort));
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
}

byId("suite").addEventListener("change", ({ target }) => change({ view: findView(target.value, ALL) }));
byId("track").addEventListener("change", ({ target }) => change({ view: findView(byId("suite").value, target.value) }));
for (const name of SWITCHES) byId(name).addEventListener("change", ({ target }) => change({ [name]: target.checked }));

// The table as CSV: the rows that are shown, in their order, with every column.

// Scripts find columns by their place. A column that is not listed comes last.
const CSV_COLUMNS = `suite track rank name macro_f1 approved_memory_failure rejected_within_margin p_value p_value_holm
  label_use core_macro_f1 scale_macro_f1 hardware_macro_f1 frontier_macro_f1 accuracy approved_above_margin
  peak_mae_mib peak_worst_under_mib failure_worst_under_mib brier usable_before_first_failure
  approved_memory_failure_settings macro_f1_low macro_f1_high ours net_benefit net_benefit_low net_benefit_high
  net_benefit_p_value approved_memory_failure_bound has_code signature`.split(/\s+/);

// Text that a spreadsheet would run as a formula gets a leading apostrophe, as in leaderboard.csv.
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const isFormula = /^\s*[=+\-@]/.test(value) && !Number.isFinite(Number(value));
  const inert = isFormula ? `'${value}` : value;
  return /[",;]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function csvRecord(row, { suite, track, signature }) {
  const { ours, hasCode } = row.entry;
  const record = { ...row.values, suite, track, signature, ours, has_code: hasCode, label_use: row.labelUse };
  for (const [metric, [low, high]] of Object.entries(row.intervals)) {
    record[`${metric}_low`] = low;
    record[`${metric}_high`] = high;
  }
  return record;
}

function csvText(state) {
  const records = shownRows(state).map((row) => csvRecord(row, state.view));
  const given = Object.keys(csvRecord(state.view.rows[0], state.view));
  const isKept = (key, place) => given.includes(key) || place >= CSV_COLUMNS.indexOf("macro_f1_low"); // blank or not
  const keys = [...new Set([...CSV_COLUMNS.filter(isKept), ...given])];
  const lines = [keys, ...records.map((record) => keys.map((key) => record[key]))];
  return lines.map((cells) => `${cells.map(csvCell).join(",")}\n`).join("");
}

byId("download").addEventListener("click", () => {
  const state = readState();
  const name = `rlvrambench-${state.view.title.toLowerCase().replace(/\W+/g, "-")}.csv`;
  const file = new Blob([csvText(state)], { type: "text/csv;charset=utf-8" });
  element("a", { href: URL.createObjectURL(file), download: name }).click();
});
