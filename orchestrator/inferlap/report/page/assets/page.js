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

const narrow = matchMedia("(max-width: 700px)");

// A phone has no room beside a plot, so the rows' names go above their points, and a legend goes below.
function forPhone(layout) {
  const { tickvals, ticktext } = layout.yaxis ?? {};
  if (layout.legend?.orientation === "v") {
    return { ...layout, height: 460, legend: { orientation: "v", y: 0, yanchor: "bottom", font: { size: 10 } } };
  }
  if (!ticktext) return layout;
  const above = { xref: "paper", x: 0, xanchor: "left", yanchor: "bottom", showarrow: false, font: { size: 10 } };
  return {
    ...layout,
    margin: {},
    height: layout.height + 16 * ticktext.length + 20,
    yaxis: { ...layout.yaxis, showticklabels: false, range: [ticktext.length - 0.5, -0.8] },
    annotations: ticktext.map((text, at) => ({ ...above, text, y: tickvals[at] - 0.15 })),
  };
}

// Gives a chart its room on the page, and returns what goes into it.
function layOut(chart) {
  const { data, layout } = JSON.parse(chart.dataset.figure);
  const fitted = { height: 340, ...(narrow.matches && chart.closest(".wide") ? forPhone(layout) : layout) };
  chart.style.minHeight = `${fitted.height}px`;
  return { data, layout: fitted };
}

function draw(chart) {
  const { data, layout } = layOut(chart);
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  Plotly.newPlot(chart, data, { ...layout, template: { layout: theme() } }, config);
  chart.on("plotly_click", ({ points }) => openCase(points[0].customdata));
}

// A large page pauses before each chart, so that it answers to the user meanwhile.
async function drawGradually(charts) {
  const isLarge = document.querySelectorAll("tr").length > 300;
  charts.forEach(layOut);
  for (const chart of charts) {
    if (isLarge) await new Promise((resume) => setTimeout(resume, 100));
    if (chart.isConnected) draw(chart);
  }
}

// The address holds the view, as in #at=detail&detail=net.onnx&cases.filter=int8&cases.sort=-latency.
// Each control only changes the address, and `showView` makes the page agree with it.

const view = () => new URLSearchParams(location.hash.slice(1));

function change(entries, isNewPlace = false) {
  const changed = view();
  for (const [key, value] of Object.entries(entries)) value ? changed.set(key, value) : changed.delete(key);
  history[isNewPlace ? "pushState" : "replaceState"](null, "", `#${changed}`);
  return showView(isNewPlace);
}

async function showView(goesThere) {
  await Promise.all([...document.querySelectorAll("select")].map(showPane));
  document.querySelectorAll("table").forEach(showTable);
  const section = goesThere && document.getElementById(view().get("at"));
  if (section) {
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  }
}

// Panes: all but the open one wait, compressed, in their picker.

const unpacked = new Map();

async function unpack(picker) {
  const bytes = Uint8Array.from(atob(picker.dataset.panes), (each) => each.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function showPane(picker) {
  const section = picker.closest("section");
  const options = [...picker.options];
  const first = options.find((each) => each.defaultSelected);
  const wanted = options.find((each) => each.text === view().get(section.id)) ?? first;
  wanted.selected = true;
  if (!unpacked.has(picker)) {
    if (wanted === first) return;
    unpacked.set(picker, unpack(picker));
  }
  const panes = await unpacked.get(picker);
  const pane = section.querySelector(".pane");
  if (pane.dataset.place === String(picker.selectedIndex)) return;
  pane.dataset.place = picker.selectedIndex;
  pane.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  pane.innerHTML = panes[picker.selectedIndex];
  pane.querySelectorAll(".chart").forEach(draw);
}

function openCase(place) {
  const names = [...document.querySelectorAll("#detail option, #detail .name")];
  if (names[place]) change({ at: "detail", detail: names[place].text }, true);
}

// Tables

const collator = new Intl.Collator(undefined, { numeric: true });

const shown = new WeakMap();

// The table's name in the address: its section's, with a number from the second table on.
function keyOf(table) {
  const section = table.closest("section");
  const place = [...section.querySelectorAll("table")].indexOf(table);
  return place ? `${section.id}${place + 1}` : section.id;
}

// A header that repeats, such as 95% CI, is named with the one before it.
function columnsOf(table) {
  const headers = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  return headers.map((header, at) => (headers.indexOf(header) < at ? `${headers[at - 1]} ${header}` : header));
}

function showTable(table) {
  const [order, words] = ["sort", "filter"].map((what) => view().get(`${keyOf(table)}.${what}`) ?? "");
  const before = shown.get(table);
  shown.set(table, { order, words });
  if (order !== (before?.order ?? "")) sort(table, order);
  if (words !== (before?.words ?? "")) filter(table, words);
  if (!before) fit(table);
}

function sort(table, order) {
  const descending = order.startsWith("-");
  const column = columnsOf(table).indexOf(order.slice(descending));
  for (const header of table.tHead.rows[0].cells) {
    header.ariaSort = header.cellIndex !== column ? null : descending ? "descending" : "ascending";
  }
  const isLast = (cell) => cell.textContent === "" || cell.parentElement.classList.contains("total");
  const compare = (one, other) => {
    const numbers = "value" in one.dataset && "value" in other.dataset;
    const sign = numbers ? one.dataset.value - other.dataset.value : collator.compare(one.textContent, other.textContent);
    return isLast(one) - isLast(other) || (descending ? -sign : sign);
  };
  const rows = [...table.tBodies[0].rows].sort((one, other) => one.dataset.row - other.dataset.row);
  if (column >= 0) rows.sort((one, other) => compare(one.cells[column], other.cells[column]));
  table.tBodies[0].append(...rows);
}

// Each word must be in some cell. A word such as threads=2 names its column.
function filter(table, typed) {
  const grid = table.closest(".grid");
  const box = grid.querySelector(".filter");
  if (!box) return;
  if (box.value !== typed) box.value = typed;
  const headers = columnsOf(table).map((header) => header.toLowerCase());
  const words = typed.toLowerCase().split(/\s+/);
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const cells = [...row.cells].map((cell) => cell.textContent.toLowerCase());
    const has = (word) => cells.some((cell, at) => cell.includes(word) || word === `${headers[at]}=${cell}`);
    row.hidden = !words.every(has);
  }
  const none = `No row matches “${typed}”. Clear the filter to see all ${rows.length}.`;
  grid.querySelector(".empty").textContent = rows.every((row) => row.hidden) ? none : "";
}

// A table that is too wide for its place becomes a list, in which each figure has its header above it.
function fit(table) {
  table.classList.remove("stacked");
  if (table.offsetWidth <= table.parentElement.clientWidth + 1) return;
  const headers = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td")) cell.dataset.header = headers[cell.cellIndex];
  table.classList.add("stacked");
}

// Events

const caseRows = "#cases .grid:first-child tbody tr";
document.querySelectorAll(caseRows).forEach((row) => (row.tabIndex = 0));

document.addEventListener("click", (event) => {
  const [link, header, row] = ["nav a", "th", caseRows].map((selector) => event.target.closest(selector));
  if (link) {
    event.preventDefault();
    change({ at: link.hash.slice(1) }, true);
  } else if (header) {
    const table = header.closest("table");
    const order = (header.ariaSort === "ascending" ? "-" : "") + columnsOf(table)[header.cellIndex];
    change({ at: table.closest("section").id, [`${keyOf(table)}.sort`]: order });
  } else if (row && getSelection().isCollapsed && !event.target.closest("details")) {
    change({ at: "cases" }); // So that Back returns to the table.
    openCase(Number(row.dataset.row));
  }
});
document.addEventListener("keydown", (event) => {
  const row = event.target;
  const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0, " ": 0 }[event.key];
  if (step === undefined || !row.matches(caseRows)) return;
  event.preventDefault();
  const rows = [...row.parentElement.rows].filter((each) => !each.hidden);
  if (step) rows[rows.indexOf(row) + step]?.focus();
  else row.click();
});
document.addEventListener("input", ({ target }) => {
  const at = target.closest("section").id;
  if (target.matches("select")) change({ at, [at]: target.value });
  else change({ at, [`${keyOf(target.closest(".grid").querySelector("table"))}.filter`]: target.value });
});
addEventListener("hashchange", () => showView(true));
addEventListener("resize", () => document.querySelectorAll("table").forEach(fit));
for (const media of [narrow, matchMedia("(prefers-color-scheme: dark)")]) {
  media.addEventListener("change", () => document.querySelectorAll(".chart").forEach(draw));
}
history.scrollRestoration = "manual";
drawGradually(document.querySelectorAll(".chart"));
showView(true);
