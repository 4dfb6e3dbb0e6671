// Making elements. Text only ever becomes a text node, so nothing that a user wrote can become markup.

const byId = (id) => document.getElementById(id);

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function element(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function shape(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function copyOf(node) {
  return [...node.childNodes].map((child) => child.cloneNode(true));
}

// The board, read from the page's own tables. A view is the overall result, a suite or a track.

const ALL = "all";
const [WITHIN, ABOVE, FAILURE] = [0, 1, 2];
const entries = [...byId("entries").querySelectorAll("dt")].map(readEntry);
const views = [...document.querySelectorAll(".view")].map(readView);
const mainView = views.find((view) => view.section.classList.contains("current"));

// `nameNodes` is the name with the places where it may break.
function readEntry(term, number) {
  const name = term.querySelector(".name").cloneNode(true);
  return {
    number,
    name: name.textContent,
    nameNodes: () => copyOf(name),
    profile: term.nextElementSibling,
    ours: "ours" in term.dataset,
    hasCode: "code" in term.dataset,
  };
}

function readView(section) {
  const table = section.querySelector("table");
  const headings = table ? [...table.tHead.rows[0].cells] : [];
  const columns = headings.map((heading, place) => ({
    heading,
    key: heading.dataset.key,
    label: heading.querySelector(".label").textContent,
    note: heading.querySelector(":scope > small")?.textContent ?? "",
    bestOrder: heading.dataset.better === "higher" ? "descending" : "ascending",
    tests: heading.dataset.tests,
    onRequest: place >= 2 + Number(table.dataset.shownFirst),
  }));
  const rows = table ? [...table.tBodies[0].rows].map((tr, place) => readRow(tr, place, columns)) : [];
  const { suite, track } = section.dataset;
  const title = section.querySelector("h2").textContent;
  const signature = section.querySelector(".signature code")?.textContent;
  return { section, table, suite, track, columns, rows, title, signature };
}

// `_row` of views.py writes the numbers. `confusion` is indexed [observed][predicted].
function readRow(tr, place, columns) {
  const [entryNumber, sortValues, [macro_f1, net_benefit], confusion] = JSON.parse(tr.dataset.row);
  const [rank, ...figures] = sortValues;
  const entry = entries[entryNumber];
  const byColumn = (list) => Object.fromEntries(columns.map((column, index) => [column.key, list[index]]));
  const cells = byColumn(tr.cells);
  const values = byColumn([rank, entry.name, ...figures]);
  const labelUse = cells.label_use.firstChild.textContent.trim();
  return { tr, place, entry, cells, values, intervals: { macro_f1, net_benefit }, confusion, labelUse };
}

const findView = (suite, track) => views.find((view) => view.suite === suite && view.track === track);
const findRow = (view, entry) => view.rows.find((row) => row.entry === entry);
const firstViewWith = (entry) => [mainView, ...views].find((view) => findRow(view, entry)) ?? mainView;
const observed = (row, label) => row.confusion[label].reduce((sum, count) => sum + count);
const failuresApproved = (row) => row.confusion[FAILURE][WITHIN];
const usableRejected = (row) => row.confusion[WITHIN][ABOVE] + row.confusion[WITHIN][FAILURE];

// All that a visitor has chosen lives in the address, after the #. So reloading, sharing and Back need nothing more.

const FILTERS = {
  safe: { says: "approved no failure", keeps: (row) => failuresApproved(row) === 0 },
  blind: { says: "are declared blind", keeps: (row) => row.labelUse === "blind" },
  code: { says: "have code", keeps: (row) => row.entry.hasCode },
};
const SWITCHES = [...Object.keys(FILTERS), "more"];
const SECTIONS = ["suites", "enter", "cite"];

const filtersOf = (state) => Object.keys(FILTERS).filter((name) => state[name]).map((name) => FILTERS[name]);
const passesFilters = (row, state) => filtersOf(state).every((filter) => filter.keeps(row));

// `unknown` lists what the address names and this board does not have.
function readState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entry = entries.find((each) => each.name === given.get("entry"));
  const usual = entry ? firstViewWith(entry) : mainView;
  const suite = given.get("suite") ?? usual.suite;
  const track = given.get("track") ?? (given.has("suite") ? ALL : usual.track);
  const view = findView(suite, track) ?? findView(suite, ALL) ?? usual;
  const column = view.columns.find((each) => each.key === given.get("sort"));
  const order = ["ascending", "descending"].find((each) => each === given.get("order"));
  const section = SECTIONS.find((each) => each === given.get("section"));
  const found = { suite: view.suite, track: view.track, sort: column?.key, order, entry: entry?.name, section };
  return {
    view,
    entry,
    section,
    sort: column?.key ?? "rank",
    order: order ?? column?.bestOrder ?? "ascending",
    safe: given.get("safe") === "1",
    blind: given.get("blind") === "1",
    code: given.get("code") === "1",
    more: given.get("more") === "1",
    unknown: [...given].filter(([name, value]) => Object.hasOwn(found, name) && found[name] !== value),
  };
}

// The section is left out, since any further choice leads away from it.
function addressOf(state) {
  const parts = new URLSearchParams({ suite: state.view.suite });
  if (state.view.track !== ALL) parts.set("track", state.view.track);
  const canSort = state.view.columns.some((column) => column.key === state.sort);
  if (canSort && (state.sort !== "rank" || state.order !== "ascending")) {
    parts.set("sort", state.sort);
    parts.set("order", state.order);
  }
  for (const name of SWITCHES) if (state[name]) parts.set(name, "1");
  if (state.entry) parts.set("entry", state.entry.name);
  return `#${parts}`;
}

// Where the reader is goes with each step of the history, for Back and Forward to return to.
history.scrollRestoration = "manual";

const shownFrame = () => document.querySelector(".current .scroll");

function rememberPlace() {
  history.replaceState({ down: scrollY, across: shownFrame()?.scrollLeft ?? 0 }, "");
}

function go(address) {
  rememberPlace();
  if (address !== location.hash) history.pushState(null, "", address);
  dispatchEvent(new Event("addresschange"));
}

function change(choices) {
  go(addressOf({ ...readState(), ...choices }));
}

function entryLink(entry, state) {
  return element("a", { href: addressOf({ ...state, entry }) }, ...entry.nameNodes());
}
