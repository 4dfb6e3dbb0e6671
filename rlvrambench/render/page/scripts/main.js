// Showing what the address says, whenever it changes.

const TITLE = document.title;
let shown; // the state that is on the screen

function show() {
  shown = readState();
  byId("front").hidden = Boolean(shown.entry);
  byId("about").hidden = Boolean(shown.entry);
  byId("entry").hidden = !shown.entry;
  showUnknown(shown);
  showControls(shown);
  if (shown.entry) {
    showEntry(shown);
  } else {
    showTable(shown);
    showSafetyPlot(shown);
  }
  const viewTitle = shown.view === mainView ? "" : shown.view.title;
  document.title = [shown.entry?.name, viewTitle, TITLE].filter(Boolean).join(" - ");
}

function showUnknown({ unknown }) {
  const names = unknown.map(([key, value]) => `${key} “${value}”`).join(" and no ");
  byId("unknown").textContent = `This board has no ${names}, which the link asks for.`;
  byId("unknown").hidden = unknown.length === 0;
}

function goTo(heading, part) {
  heading.focus({ preventScroll: true });
  part.scrollIntoView();
}

// Show the address, and take the visitor to what is new in it.
function arrive() {
  const before = shown;
  show();
  if (shown.unknown.length > 0) {
    scrollTo(0, 0);
  } else if (shown.section) {
    goTo(byId(shown.section).querySelector("h2"), byId(shown.section));
  } else if (!before) {
    if (location.hash.includes("=") && !shown.entry) byId("board").scrollIntoView();
  } else if (shown.entry && shown.entry !== before.entry) {
    goTo(byId("entry-name"), document.body);
  } else if (before.entry && !shown.entry) {
    const link = findRow(shown.view, before.entry)?.link;
    (link?.isConnected ? link : shown.view.section.querySelector("h2")).focus();
  }
}

// A link to a section, such as #cite, keeps what the visitor has chosen.
function followLink(address) {
  if (!address.includes("=")) {
    go(`${addressOf({ ...shown, entry: undefined })}&section=${address.slice(1)}`);
    return;
  }
  const before = shown;
  go(address);
  if (before.entry !== shown.entry) return;
  if (shown.entry) byId("entry-scores").querySelector("[aria-current]").focus();
  else goTo(shown.view.section.querySelector("h2"), byId("board"));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || opensElsewhere || event.defaultPrevented) return;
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
for (const event of ["addresschange", "hashchange"]) addEventListener(event, arrive);
addEventListener("pageshow", show);
arrive();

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
