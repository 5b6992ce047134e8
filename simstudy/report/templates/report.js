const table = document.getElementById("measures");
const rows = [...table.tBodies[0].rows];
const search = document.getElementById("search");
const onlyFlagged = document.getElementById("only-flagged");
const choices = [...table.querySelectorAll("select")];

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of rows) {
    const text = [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase();
    row.hidden = !(
      words.every(word => text.includes(word)) &&
      choices.every(choice => !choice.value || row.cells[choice.dataset.column].textContent === choice.value) &&
      (!onlyFlagged.checked || row.querySelector(".flag"))
    );
  }
  document.getElementById("shown").textContent = `${rows.filter(row => !row.hidden).length} of ${rows.length} rows`;
}

function sort(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  rows.sort((first, second) => {
    const [a, b] = [first, second].map(row => row.cells[heading.cellIndex]);
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;  // empty cells go last
    if (a.dataset.order && b.dataset.order) return sign * (a.dataset.order - b.dataset.order);
    return sign * a.textContent.localeCompare(b.textContent, undefined, {numeric: true});
  });
  table.tBodies[0].append(...rows);
}

for (const control of [search, onlyFlagged, ...choices]) {
  control.addEventListener("input", filter);
  control.addEventListener("change", filter);
}
for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sort(heading));
filter();
