"use strict";

// Charts

function theme() {
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const axis = { gridcolor: colour("rule"), zerolinecolor: colour("rule"), automargin: true };
  Object.assign(axis, { title: { standoff: 8, font: { size: 12 } }, ticklabelstandoff: 4 });
  return {
    font: { family: "system-ui, sans-serif", size: 12, color: colour("ink") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hoverlabel: { bgcolor: colour("page"), font: { color: colour("ink") } },
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top" },
    margin: { l: 10, r: 16, t: 30, b: 10 },
    xaxis: axis,
    yaxis: axis,
  };
}

function draw(root) {
  for (const chart of root.querySelectorAll(".chart")) {
    const { data, layout } = JSON.parse(chart.dataset.figure);
    const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
    Plotly.newPlot(chart, data, { height: 340, ...layout, template: { layout: theme() } }, config);
    chart.on("plotly_click", ({ points }) => openCase(points[0].customdata));
  }
}

// Panes: all but the open one wait, compressed, in their picker.

const unpacked = new Map();

async function unpack(picker) {
  const bytes = Uint8Array.from(atob(picker.dataset.panes), (each) => each.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function openPane(picker) {
  if (!unpacked.has(picker)) unpacked.set(picker, unpack(picker));
  const panes = await unpacked.get(picker);
  const pane = picker.parentElement.querySelector(".pane");
  pane.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  pane.innerHTML = panes[picker.selectedIndex];
  draw(pane);
}

async function openCase(place) {
  const picker = document.querySelector("#detail select");
  if (!picker || !(place < picker.length)) return;
  picker.selectedIndex = place;
  await openPane(picker);
  picker.parentElement.scrollIntoView();
}

// Tables

const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(header) {
  const descending = header.ariaSort === "ascending";
  for (const each of header.parentElement.cells) each.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";

  const body = header.closest("table").tBodies[0];
  const isLast = (cell) => cell.textContent === "" || cell.parentElement.classList.contains("total");
  const cells = [...body.rows].map((row) => row.cells[header.cellIndex]);
  cells.sort((one, other) => {
    const numbers = "value" in one.dataset && "value" in other.dataset;
    const order = numbers ? one.dataset.value - other.dataset.value : collator.compare(one.textContent, other.textContent);
    return isLast(one) - isLast(other) || (descending ? -order : order);
  });
  body.append(...cells.map((cell) => cell.parentElement));
}

// Each word must be in some cell. A word such as threads=2 names its column.
function filterBy(box) {
  const table = box.parentElement.querySelector("table");
  const lower = (cell) => cell.textContent.toLowerCase();
  const headers = [...table.tHead.rows[0].cells].map(lower);
  const words = box.value.toLowerCase().split(/\s+/);
  for (const row of table.tBodies[0].rows) {
    const cells = [...row.cells].map(lower);
    const has = (word) => cells.some((cell, at) => cell.includes(word) || word === `${headers[at]}=${cell}`);
    row.hidden = !words.every(has);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("th")) sortBy(target.closest("th"));
  const row = target.closest("#cases tbody tr");
  if (row && getSelection().isCollapsed) openCase(Number(row.dataset.row));
});
document.addEventListener("input", ({ target }) => target.matches(".filter") && filterBy(target));
document.addEventListener("change", ({ target }) => target.matches("select") && openPane(target));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(document));
draw(document);
