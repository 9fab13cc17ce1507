// Only the rows in view are drawn, and only the open ones' details, so that ten thousand load as quickly as ten.
const FIRST_ROWS = 25;
const MORE_ROWS = 200;
const byId = (id) => document.getElementById(id);
const rows = JSON.parse(byId("rows").textContent);
const headings = [...document.querySelectorAll("#models th")].map((cell) => cell.textContent);
const body = byId("models").tBodies[0];
let matching = [];
let drawn = 0;

function drawRow(row) {
  const line = Object.assign(body.insertRow(), { id: row.id, className: `model ${row.kinds}` });
  const opener = Object.assign(document.createElement("button"), { textContent: row.cells[0], ariaExpanded: "false" });
  line.insertCell().append(opener);
  for (const text of row.cells.slice(1)) line.insertCell().textContent = text;
  line.cells[headings.indexOf("result")].className = "result";
  if (byId("models").matches(".matrix")) drawSigns(line.cells[headings.indexOf("status")]);
  if (row.shade) line.cells[headings.indexOf("outputs")].className = `shade-${row.shade}`;
  line.addEventListener("click", () => toggle(line, row));
}

function drawSigns(cell) {
  const signs = [...cell.textContent].map((sign) => {
    return Object.assign(document.createElement("span"), { textContent: sign, className: sign === "✗" ? "fault" : "" });
  });
  cell.replaceChildren(...signs);
  cell.className = "signs";
}

function toggle(line, row) {
  const opener = line.querySelector("button");
  const opening = opener.ariaExpanded === "false";
  opener.ariaExpanded = String(opening);
  if (!opening) return line.nextElementSibling.remove();
  const details = Object.assign(body.insertRow(line.sectionRowIndex + 1), { className: "details" });
  // The only HTML that this script parses. It was escaped when the page was written.
  Object.assign(details.insertCell(), { colSpan: headings.length, innerHTML: `<div>${row.details}</div>` });
}

function draw(count) {
  matching.slice(drawn, drawn + count).forEach(drawRow);
  drawn = Math.min(drawn + count, matching.length);
  byId("more").hidden = drawn === matching.length;
  const shown = drawn < matching.length ? `, the first ${drawn} shown` : "";
  byId("count").textContent = `${matching.length} of ${rows.length}${shown}`;
}

function applyFilter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const kind = byId("filter").value;
  matching = rows.filter((row) => {
    row.searched ??= [...row.cells, row.text].join(" ").toLowerCase();
    return (!kind || row.kinds.split(" ").includes(kind)) && words.every((word) => row.searched.includes(word));
  });
  body.replaceChildren();
  drawn = 0;
  draw(FIRST_ROWS);
}

function reveal(id) {
  const row = rows.find((each) => each.id === id);
  if (!row) return;
  if (!byId(id)) {
    byId("filter").value = "";
    byId("search").value = row.cells[0];
    applyFilter();
    draw(matching.indexOf(row) + 1);
  }
  if (byId(id).querySelector("button").ariaExpanded === "false") toggle(byId(id), row);
}

function followLink(hash) {
  reveal(hash.slice(1));
  byId(hash.slice(1))?.scrollIntoView();
}

byId("search").addEventListener("input", applyFilter);
byId("filter").addEventListener("change", applyFilter);
byId("more").addEventListener("click", () => draw(MORE_ROWS));
for (const link of document.querySelectorAll(".cause a")) link.addEventListener("click", () => followLink(link.hash));
for (const tile of document.querySelectorAll("#counts button")) {
  tile.addEventListener("click", () => {
    byId("filter").value = tile.value;
    byId("search").value = "";
    applyFilter();
    byId("search").scrollIntoView();
  });
}
applyFilter();
if (location.hash) followLink(location.hash);
else if (rows.length === 1 || /new|wrong/.test(rows[0]?.kinds)) reveal(rows[0].id);
