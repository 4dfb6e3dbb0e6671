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
