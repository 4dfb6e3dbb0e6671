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
