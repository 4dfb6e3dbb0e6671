// Showing what the address says, whenever it changes.

const TITLE = document.title;
let shown; // the state that is on the screen

function show() {
  const state = readState();
  byId("front").hidden = Boolean(state.entry);
  byId("about").hidden = Boolean(state.entry);
  byId("entry").hidden = !state.entry;
  showControls(state);
  if (state.entry) {
    showEntry(state);
  } else {
    showTable(state);
    showSafetyPlot(state);
  }
  const viewTitle = state.view === mainView ? "" : state.view.title;
  document.title = [state.entry?.name, viewTitle, TITLE].filter(Boolean).join(" - ");

  const before = shown;
  shown = state;
  if (before && before.entry !== state.entry) moveFocus(before, state);
}

// Into an entry's view as it opens, and back to the entry's row as it closes.
function moveFocus(before, state) {
  if (state.entry) {
    byId("entry-name").focus();
    scrollTo(0, 0);
    return;
  }
  const link = findRow(state.view, before.entry)?.link;
  (link?.isConnected ? link : state.view.section.querySelector("h2")).focus();
}

// A link to a part of the page, such as #cite, keeps what the visitor has chosen.
function followLink(address) {
  if (!address.includes("=")) {
    if (shown.entry) change({ entry: undefined });
    const part = byId(address.slice(1));
    part.querySelector("h2").focus({ preventScroll: true });
    part.scrollIntoView();
    return;
  }
  const before = shown;
  go(address);
  if (before.entry !== shown.entry) return;
  if (shown.entry) {
    byId("entry-scores").querySelector("[aria-current]").focus();
  } else {
    shown.view.section.querySelector("h2").focus({ preventScroll: true });
    byId("board").scrollIntoView();
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || opensElsewhere) return;
  event.preventDefault();
  followLink(link.getAttribute("href"));
});

// The plots are drawn for one width. A phone also resizes when its address bar slides, which needs nothing.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === drawnWidth) return;
  drawnWidth = innerWidth;
  show();
});

for (const name of document.querySelectorAll("[data-opens]")) {
  const entry = entries[name.dataset.opens];
  name.replaceChildren(entryLink(entry, { view: firstViewWith(entry) }));
}
for (const event of ["addresschange", "hashchange", "pageshow"]) addEventListener(event, show);
show();
if (location.hash.includes("=") && !shown.entry) byId("board").scrollIntoView();

// The browser opens and closes a word's explanation. This only moves it from the screen's foot to the word.

const GAP = 8;

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[popovertarget]");
  if (!button) return;
  const note = byId(button.getAttribute("popovertarget"));
  requestAnimationFrame(() => {
    const word = button.getBoundingClientRect();
    const { clientWidth, clientHeight } = document.documentElement;
    note.classList.add("beside");
    const left = Math.max(GAP, Math.min(word.left, clientWidth - note.offsetWidth - GAP));
    const fitsBelow = word.bottom + GAP + note.offsetHeight < clientHeight;
    const top = fitsBelow ? word.bottom + GAP : Math.max(GAP, word.top - GAP - note.offsetHeight);
    note.style.left = `${left + scrollX}px`;
    note.style.top = `${top + scrollY}px`;
  });
});

// Tabbing on closes it, so that it never covers what has the focus.
document.addEventListener("keyup", ({ key }) => {
  if (key === "Tab") document.querySelector(":popover-open")?.hidePopover();
});
