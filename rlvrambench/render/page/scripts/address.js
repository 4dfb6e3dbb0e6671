// All that a visitor has chosen lives in the address, after the #. So reloading, sharing and Back need nothing more.

const SWITCHES = ["safe", "blind", "more"];

// `stray` lists what the address names and this board does not have.
function readState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entry = entries.find((each) => each.name === given.get("entry"));
  const usual = entry ? firstViewWith(entry) : mainView;
  const suite = given.get("suite") ?? usual.suite;
  const track = given.get("track") ?? (given.has("suite") ? ALL : usual.track);
  const view = findView(suite, track) ?? findView(suite, ALL) ?? usual;
  const column = view.columns.find((each) => each.key === given.get("sort"));
  const order = ["ascending", "descending"].find((each) => each === given.get("order"));
  const found = { suite: view.suite, track: view.track, sort: column?.key, entry: entry?.name };
  return {
    view,
    entry,
    sort: column?.key ?? "rank",
    order: order ?? column?.bestOrder ?? "ascending",
    safe: given.get("safe") === "1",
    blind: given.get("blind") === "1",
    more: given.get("more") === "1" || Boolean(column?.onRequest),
    stray: [...given].filter(([name, value]) => Object.hasOwn(found, name) && found[name] !== value),
  };
}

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

function go(address) {
  if (address !== location.hash) history.pushState(null, "", address);
  dispatchEvent(new Event("addresschange"));
}

function change(choices) {
  go(addressOf({ ...readState(), ...choices }));
}

function entryLink(entry, state) {
  return element("a", { href: addressOf({ ...state, entry }) }, ...entry.nameNodes());
}
