// The board, read from the page's own tables. A view is the overall result, a suite or a track.

const ALL = "all";
const [WITHIN, ABOVE, FAILURE] = [0, 1, 2];
const entries = [...byId("entries").querySelectorAll("dt")].map(readEntry);
const views = [...document.querySelectorAll(".view")].map(readView);
const mainView = views.find((view) => view.section.classList.contains("current"));

// `nameNodes` is the name with the places where it may break.
function readEntry(term, number) {
  const name = term.querySelector(".name").cloneNode(true);
  const ours = "ours" in term.dataset;
  return { number, name: name.textContent, nameNodes: () => copyOf(name), profile: term.nextElementSibling, ours };
}

function readView(section) {
  const table = section.querySelector("table");
  const headings = table ? [...table.tHead.rows[0].cells] : [];
  const columns = headings.map((heading, place) => ({
    heading,
    key: heading.dataset.key,
    label: heading.querySelector(".label").textContent,
    bestOrder: heading.dataset.better === "higher" ? "descending" : "ascending",
    onRequest: place >= 2 + Number(table.dataset.shownFirst),
  }));
  const rows = table ? [...table.tBodies[0].rows].map((tr, place) => readRow(tr, place, columns)) : [];
  const { suite, track } = section.dataset;
  return { section, table, suite, track, columns, rows, title: section.querySelector("h2").textContent };
}

function readRow(tr, place, columns) {
  const [number, [[rank, ...figures], interval, counts]] = JSON.parse(`[${tr.dataset.row}]`);
  const entry = entries[number];
  const byKey = (list) => Object.fromEntries(columns.map((column, index) => [column.key, list[index]]));
  const cells = byKey(tr.cells);
  return {
    tr,
    place,
    entry,
    cells,
    interval,
    values: byKey([rank, entry.name, ...figures]),
    labelUse: cells.label_use.firstChild.textContent.trim(),
    confusion: [counts.slice(0, 3), counts.slice(3, 6), counts.slice(6)], // [observed][predicted]
  };
}

const findView = (suite, track) => views.find((view) => view.suite === suite && view.track === track);
const findRow = (view, entry) => view.rows.find((row) => row.entry === entry);
const firstViewWith = (entry) => [mainView, ...views].find((view) => findRow(view, entry)) ?? mainView;
const observed = (row, label) => row.confusion[label].reduce((sum, count) => sum + count);
const failuresApproved = (row) => row.confusion[FAILURE][WITHIN];
const usableRejected = (row) => row.confusion[WITHIN][ABOVE] + row.confusion[WITHIN][FAILURE];
