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

  const missing = state.stray.map(([name, value]) => `${name} “${value}”`).join(" and no ");
  byId("stray").textContent = `This board has no ${missing}, which the address asks for.`;
  byId("stray").hidden = !missing;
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
