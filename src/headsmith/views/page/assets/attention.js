"use strict";
// A row of tokens. Point at one, or move with the arrow keys, to see where it attends.

function showAttention(host) {
  const { tokens, patterns } = DATA.examples[host.dataset.example];
  const rows = patterns[host.dataset.head];
  const strip = element("div", "", "tokens");
  const readout = element("p", "", "note");
  const spans = tokens.map((token) => element("span", token));
  let query = tokens.length - 1;

  function follow(next) {
    spans[query].classList.remove("query");
    for (const [key] of rows[query]) spans[key].style.removeProperty("--weight");
    query = Math.min(Math.max(next, 0), tokens.length - 1);
    spans[query].classList.add("query");
    for (const [key, weight] of rows[query]) spans[key].style.setProperty("--weight", weight);
    const keys = rows[query].slice(0, 3).map(([key, weight]) => `${tokens[key]} at ${key} (${weight.toFixed(2)})`);
    readout.textContent = `Head ${host.dataset.head}: ${tokens[query]} at ${query} attends to ${keys.join(", ") || "no one token"}.`;
  }

  spans.forEach((span, index) => span.addEventListener("pointerenter", () => follow(index)));
  strip.addEventListener("keydown", (event) => {
    const next = { ArrowLeft: query - 1, ArrowRight: query + 1, Home: 0, End: tokens.length }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    follow(next);
    spans[query].scrollIntoView({ block: "nearest" });
  });
  Object.assign(strip, { tabIndex: 0, role: "group", ariaLabel: "Tokens; the arrow keys choose the query" });
  readout.ariaLive = "polite";
  strip.append(...spans);
  host.append(strip, readout);
  follow(query);
  strip.scrollTop = strip.scrollHeight;
}

for (const host of document.querySelectorAll(".attention")) whenVisible(host, () => showAttention(host));
