// Draws each chart of the page from the JSON that follows it, and hides the runs that the legend has unticked.
"use strict";

const LOG_SCALE = {
  name: "Logarithmic scale",
  icon: Plotly.Icons["z-axis"],
  click(chart) {
    const type = chart.layout.yaxis.type;
    if (type === "category") return;
    Plotly.relayout(chart, { "yaxis.type": type === "log" ? "linear" : "log", "yaxis.autorange": true });
  },
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", LOG_SCALE, "toImage"]],
};
const AXIS = { automargin: true, gridcolor: "#eee", zerolinecolor: "#ddd", title: { standoff: 6 } };
const STYLE = {
  font: { family: "system-ui, sans-serif", color: "#444" },
  margin: { l: 50, r: 10, t: 28, b: 40 },
  hoverlabel: { namelength: -1, align: "left" },
  // On a touch screen a drag scrolls the page, until the chart's zoom button is pressed.
  dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  xaxis: AXIS,
  yaxis: { ...AXIS, exponentformat: "e", minexponent: 6 },
};

const charts = [...document.querySelectorAll(".chart")];
const hiddenRuns = new Set();

// A trace's `meta` lists the runs that it shows.
function isVisible(trace) {
  return !Array.isArray(trace.meta) || trace.meta.some((run) => !hiddenRuns.has(run));
}

function draw(chart) {
  if (chart.data) return;
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  data.forEach((trace) => (trace.visible = isVisible(trace)));
  Plotly.newPlot(chart, data, { template: { layout: STYLE }, ...layout }, CONFIG);
}

function applyLegend(chart) {
  const changed = chart.data.flatMap((trace, index) => (Boolean(trace.visible) === isVisible(trace) ? [] : [index]));
  if (changed.length) Plotly.restyle(chart, { visible: changed.map((index) => isVisible(chart.data[index])) }, changed);
}

// Each chart gets a task of its own, the nearest first, so that the page stays responsive.
function inTurn(some, action) {
  const distance = (chart) => Math.abs(chart.getBoundingClientRect().top - innerHeight / 3);
  some.sort((a, b) => distance(a) - distance(b)).forEach((chart) => setTimeout(action, 0, chart));
}

// A page may have hundreds of charts, so each is drawn only once it comes near the screen.
const nearScreen = new IntersectionObserver(
  (entries) => inTurn(entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target), draw),
  { rootMargin: "100% 0px" },
);
charts.forEach((chart) => nearScreen.observe(chart));
addEventListener("beforeprint", () => charts.forEach(draw));

// A box of the legend with `data-run` stands for that run, and any other for all the runs beside it.
const legend = document.querySelector(".legend");
const runsOf = (box) => (box.dataset.run === undefined ? [...box.closest("div").querySelectorAll("[data-run]")] : [box]);

legend?.addEventListener("change", ({ target }) => {
  for (const box of runsOf(target)) {
    if (target.checked) hiddenRuns.delete(box.dataset.run);
    else hiddenRuns.add(box.dataset.run);
  }
  for (const box of legend.querySelectorAll("input")) {
    const shown = runsOf(box).map((run) => !hiddenRuns.has(run.dataset.run));
    box.checked = shown.every(Boolean);
    box.indeterminate = !box.checked && shown.some(Boolean);
  }
  inTurn(charts.filter((chart) => chart.data), applyLegend);
});
