const views = [...document.querySelectorAll(".view")];
const suite = document.getElementById("suite");
const track = document.getElementById("track");

function showView() {
  for (const view of views) {
    view.hidden = view.dataset.suite !== suite.value || view.dataset.track !== track.value;
  }
}

function showSuite() {
  const tracks = views.filter((view) => view.dataset.suite === suite.value).map((view) => view.dataset.track);
  track.replaceChildren(...tracks.map((name) => new Option(name, name)));
  showView();
}

// The first click puts the best first. Cells without a value stay last either way.
function sortBy(button) {
  const heading = button.closest("th");
  const table = heading.closest("table");
  const sorted = { ascending: -1, descending: 1 }[heading.getAttribute("aria-sort")];
  const direction = sorted ?? Number(button.dataset.direction);
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex]);
    if (!("value" in a.dataset)) return direction * a.textContent.localeCompare(b.textContent);
    return !a.dataset.value - !b.dataset.value || direction * (a.dataset.value - b.dataset.value);
  });
  table.tBodies[0].append(...rows);
  for (const cell of heading.parentElement.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
}

for (const button of document.querySelectorAll(".sortable button")) {
  button.addEventListener("click", () => sortBy(button));
}
suite.addEventListener("change", showSuite);
track.addEventListener("change", showView);
document.getElementById("choice").hidden = false;
showSuite();
