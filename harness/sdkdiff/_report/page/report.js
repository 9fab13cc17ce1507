// Rows are drawn a page at a time as the table scrolls, so that ten thousand open as quickly as ten.
const PAGE = 200;
const SIGNS = { pass: "✓", inconclusive: "?", unsupported: "–", broken: "!" };
const byId = (id) => document.getElementById(id);
const rows = JSON.parse(byId("rows").textContent);
const body = document.querySelector("#grid tbody");
let matching = [];

function drawCell(line, cell) {
  const td = line.insertCell();
  if (!cell) return;
  const [status, ratio, change, reason, anchor] = cell;
  const holder = anchor ? td.appendChild(Object.assign(document.createElement("a"), { href: "#" + anchor })) : td;
  holder.textContent = [SIGNS[status] || "✗", status, ratio && "×" + Number(ratio), change && `(${change})`].join(" ");
  td.className = status;
  td.classList.toggle("near", ratio > 0.5);
  td.classList.toggle("known", change.endsWith("known"));
  td.title = reason;
}

function drawMore() {
  for (const row of matching.slice(body.rows.length, body.rows.length + PAGE)) {
    const line = body.insertRow();
    Object.assign(line.insertCell(), { textContent: row.case, title: row.about });
    line.insertCell().textContent = row.variant;
    row.cells.forEach((cell) => drawCell(line, cell));
  }
}

function applyFilter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const flag = byId("filter").value;
  matching = rows.filter((row) => {
    row.text ??= [row.case, row.variant, row.about, ...row.cells.flat()].join(" ").toLowerCase();
    return (!flag || row.flags.includes(flag)) && words.every((word) => row.text.includes(word));
  });
  byId("count").textContent = `${matching.length} of ${rows.length} rows`;
  body.replaceChildren();
  byId("scroller").scrollTop = 0;
  drawMore();
}

function openTarget() {
  const target = byId(location.hash.slice(1));
  if (target) target.open = true;
}

byId("search").addEventListener("input", applyFilter);
byId("filter").addEventListener("change", applyFilter);
byId("scroller").addEventListener("scroll", ({ target }) => {
  if (target.scrollTop + 3 * target.clientHeight > target.scrollHeight) drawMore();
});
addEventListener("hashchange", openTarget);
applyFilter();
openTarget();
