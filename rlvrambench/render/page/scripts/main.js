// Showing what the address says, whenever it changes.

const TITLE = document.title;
let shown; // the state that is on the screen

function show() {
  closeExplanation();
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

// Show the address, and take the visitor to what is new in it or, on Back, to where they were.
function arrive(place) {
  const before = shown;
  show();
  if (before?.entry && !shown.entry) {
    const link = findRow(shown.view, before.entry)?.link;
    (link?.isConnected ? link : shown.view.section.querySelector("h2")).focus();
  }
  if (place) {
    scrollTo(0, place.down);
    shownFrame()?.scrollTo(place.across, 0);
  } else if (shown.unknown.length > 0) {
    scrollTo(0, 0);
  } else if (shown.entry) {
    goTo(byId("entry-name"), document.body);
  } else if (shown.section) {
    goTo(byId(shown.section).querySelector("h2"), byId(shown.section));
  } else if (!before && location.hash.includes("=")) {
    byId("board").scrollIntoView();
  }
  rememberPlace();
}

// A link to a section, such as #cite, keeps what the visitor has chosen.
function followLink(address) {
  if (!address.includes("=")) {
    go(`${addressOf({ ...shown, entry: undefined })}&section=${address.slice(1)}`);
    return;
  }
  const before = shown;
  go(address);
  if (!before.entry && !shown.entry) goTo(shown.view.section.querySelector("h2"), byId("board"));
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
addEventListener("addresschange", () => arrive());
addEventListener("popstate", ({ state }) => arrive(state));
addEventListener("pageshow", ({ persisted }) => persisted && arrive(history.state));
arrive(history.state);

// Browsers limit how often the history may be written, so that waits until scrolling pauses.
let pause;
function rememberAfterScrolling() {
  clearTimeout(pause);
  pause = setTimeout(rememberPlace, 100);
}
addEventListener("scroll", rememberAfterScrolling, { capture: true });

// The browser opens and closes a word's explanation, and the style sheet places it.
function closeExplanation() {
  document.querySelector(":popover-open")?.hidePopover();
}

// Tabbing on closes it, so that it never covers what has the focus.
document.addEventListener("keyup", ({ key }) => key === "Tab" && closeExplanation());
