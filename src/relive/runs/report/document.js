// Draws each chart of the page, from the JSON that follows it, once it comes near the screen.
"use strict";

const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};
const AXIS = { automargin: true, gridcolor: "#eee", zerolinecolor: "#ddd", title: { standoff: 6 } };
const STYLE = {
  font: { family: "system-ui, sans-serif", color: "#444" },
  margin: { l: 50, r: 10, t: 24, b: 40 },
  hoverlabel: { namelength: -1, align: "left" },
  xaxis: AXIS,
  yaxis: AXIS,
};

const charts = [...document.querySelectorAll(".chart")];

function draw(chart) {
  if (chart.data) return;
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  Plotly.newPlot(chart, data, { template: { layout: STYLE }, ...layout }, CONFIG);
}

const nearScreen = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => draw(entry.target)),
  { rootMargin: "100% 0px" },
);
charts.forEach((chart) => nearScreen.observe(chart));
addEventListener("beforeprint", () => charts.forEach(draw));
