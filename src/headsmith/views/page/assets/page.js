"use strict";
// Figures, choices and the theme. Text only ever reaches the page through textContent.

const DATA = JSON.parse(document.getElementById("data").textContent);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Run `work` when a node first comes near the screen, so that a long page opens at once.
const waiting = new Map();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    watcher.unobserve(target);
    waiting.get(target)();
  }
}, { rootMargin: "200px" });

function whenVisible(node, work) {
  waiting.set(node, work);
  watcher.observe(node);
}

const systemDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  const forced = document.documentElement.style.colorScheme;
  return forced ? forced === "dark" : systemDark.matches;
}

function themed(figure, dark) {
  const { data, layout, saved } = structuredClone(DATA.figures[figure.dataset.figure]);
  const [ink, line] = dark ? ["#e4e8ee", "#38414b"] : ["#1c2128", "#d8dee4"];
  const axis = { gridcolor: line, zerolinecolor: line, linecolor: line };
  const base = { font: { color: ink }, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", xaxis: axis, yaxis: axis };
  return { data, layout: { ...layout, template: { layout: base } }, saved };
}

async function draw(figure) {
  const plot = figure.querySelector(".plot");
  const { data, layout } = themed(figure, isDark());
  await Plotly.newPlot(plot, data, { ...layout, height: plot.clientHeight }, { displayModeBar: false, showTips: false });
  figure.dataset.drawn = plot.clientWidth;
  if (!figure.dataset.picks) return;
  const control = document.getElementById(figure.dataset.picks);
  plot.on("plotly_click", ({ points }) => pick(control, points[0].customdata));
  plot.on("plotly_clickannotation", ({ annotation }) => {
    pick(control, annotation.text);
    control.closest(".choice").scrollIntoView();
  });
}

function redraw(needed) {
  for (const figure of document.querySelectorAll("figure[data-drawn]")) {
    if (needed(figure)) whenVisible(figure, () => draw(figure));
  }
}

async function saveSvg(figure) {
  // Dark ink whatever the theme, since the file is bound for paper.
  const { data, layout, saved } = themed(figure, false);
  const href = await Plotly.toImage({ data, layout: { ...layout, ...saved } }, { format: "svg", width: saved.width, height: saved.height });
  const download = figure.dataset.name.replace(/[^\p{L}\p{N}.]+/gu, "-") + ".svg";
  Object.assign(element("a"), { href, download }).click();
}

function optionsOf(control) {
  return [...control.closest(".choice").querySelectorAll(":scope > .option")];
}

function choose(control) {
  optionsOf(control).forEach((option, index) => {
    option.hidden = index !== Number(control.value);
    if (!option.hidden) option.dispatchEvent(new Event("chosen"));
    if (option.hidden || control.type !== "range") return;
    control.nextElementSibling.textContent = option.dataset.name;
    control.setAttribute("aria-valuetext", option.dataset.name);
  });
}

function pick(control, name) {
  const index = optionsOf(control).findIndex((option) => option.dataset.name === name);
  if (index < 0) return;
  control.value = index;
  choose(control);
}

for (const figure of document.querySelectorAll("figure[data-figure]")) {
  whenVisible(figure, () => draw(figure));
  figure.querySelector(".save").addEventListener("click", () => saveSvg(figure));
}
for (const control of document.querySelectorAll(".choice > label > :is(select, input)")) {
  control.addEventListener("input", () => choose(control));
  // Should a browser put back a control's last value on Back, it does so after this script has run.
  addEventListener("pageshow", () => choose(control));
}
for (const button of document.querySelectorAll("[data-goto]")) {
  button.addEventListener("click", () => {
    const section = document.getElementById(button.dataset.goto);
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });
}
document.getElementById("theme").addEventListener("click", () => {
  document.documentElement.style.colorScheme = isDark() ? "light" : "dark";
  redraw(() => true);
});
systemDark.addEventListener("change", () => redraw(() => true));
addEventListener("resize", () => redraw((figure) => Number(figure.dataset.drawn) !== figure.clientWidth));
