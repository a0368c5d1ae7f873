"use strict";
// A row of tokens. Point at one, or move with the arrow keys, to see where it attends.
// The token that is followed belongs to the example, so it stays when another head is chosen.

for (const example of DATA.examples) Object.assign(example, { query: example.tokens.length - 1, pinned: false });

function showAttention(host) {
  const example = DATA.examples[host.dataset.example];
  const { tokens } = example, rows = example.patterns[host.dataset.head];
  const strip = element("div", "", "tokens");
  const readout = element("p", "", "note");
  const spans = tokens.map((token) => element("span", token));
  let shown = example.query;

  function follow(next, pinned = example.pinned) {
    spans[shown].className = "";
    for (const [key] of rows[shown]) spans[key].style.removeProperty("--weight");
    shown = Math.min(Math.max(next, 0), tokens.length - 1);
    Object.assign(example, { query: shown, pinned });
    spans[shown].className = pinned ? "query pinned" : "query";
    for (const [key, weight] of rows[shown]) spans[key].style.setProperty("--weight", weight);
    const keys = rows[shown].slice(0, 3).map(([key, weight]) => `${tokens[key]} at ${key} (${weight.toFixed(2)})`);
    const hint = pinned ? "Click it again to let go." : "Point at a token, click to pin it, or use the arrow keys.";
    readout.textContent = `Head ${host.dataset.head}: ${tokens[shown]} at ${shown} attends to ${keys.join(", ") || "no one token"}. ${hint}`;
  }

  spans.forEach((span, index) => {
    span.addEventListener("pointerenter", () => example.pinned || follow(index));
    span.addEventListener("click", () => follow(index, !(example.pinned && index === shown)));
  });
  strip.addEventListener("keydown", (event) => {
    const next = { ArrowLeft: shown - 1, ArrowRight: shown + 1, Home: 0, End: tokens.length }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    follow(next);
    spans[shown].scrollIntoView({ block: "nearest" });
  });
  Object.assign(strip, { tabIndex: 0, role: "group", ariaLabel: "Tokens; the arrow keys choose the query" });
  readout.ariaLive = "polite";
  strip.append(...spans);
  host.append(strip, readout);
  function reveal() {
    follow(example.query);
    strip.scrollTop = spans[shown].offsetTop - strip.offsetTop - strip.clientHeight / 2;
  }
  host.closest(".option").addEventListener("chosen", reveal);
  reveal();
}

for (const host of document.querySelectorAll(".attention")) whenVisible(host, () => showAttention(host));
