"use strict";
// What a run means, in the terminal's sentences: views/accounts/toy.py, to which a test holds this.

const legible = (word) => (word ?? "<s>")
  .replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length))
  .replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll("\r", "␍")
  .replace(/(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

// Python rounds a half to the even digit.
const fixed = (value, digits = 2) => value.toLocaleString("en", {
  minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false, signDisplay: "negative",
});

function listed(words, most = 12) {
  return words.slice(0, most).map(legible).join(", ") + (words.length > most ? ` and ${words.length - most} more` : "");
}

function attends({ words }, weights) {
  const top = Math.max(...weights), at = (position) => `${legible(words[position])} at ${position}`;
  if (top * weights.length < 1.01) return say("even");
  const best = count(weights.length).filter((position) => weights[position] > 0.99 * top);
  const keys = best.slice(0, 3).map(at).join(", ") + (best.length > 3 ? ", …" : "");
  return say("attends", { query: at(weights.length - 1), keys, weight: fixed(top) });
}

// The conclusion, and then each reason why the induction circuit falls short.
function conclusions(toy, { words, blocks, layers, probabilities }) {
  const last = words.at(-1), gains = gainsOf(toy), vocabulary = blocks.words;
  const matches = count(words.length).filter((position) => position > 0 && words[position - 1] === last);
  const votes = vocabulary.map(() => 0);
  for (const position of matches) votes[blocks.numbers.get(words[position])] += 1;
  const most = Math.max(...votes), chance = Math.max(...probabilities), leader = vocabulary[probabilities.indexOf(chance)];
  const followers = vocabulary.filter((_, n) => most && votes[n] === most), level = vocabulary.filter((_, n) => probabilities[n] > chance - 1e-9);
  const expected = followers.length === 1 ? followers[0] : null, attention = layers.at(-1)[0].at(words.length - 1).weights;
  const said = [], faults = [];
  if (!gains) {
    said.push(level.length === 1 ? "predicts" : "level", expected ? "induction_says" : most ? "induction_ties" : "induction_fails");
  } else if (!expected) {
    said.push(most ? "tie" : "no_match");
    if (!followers.includes(leader) && level.length === 1) said.push(leader === last ? "held" : "leaked");
  } else {
    said.push(leader !== expected ? "wrong" : matches.length === 1 ? "right" : "voted");
  }
  let landed = matches.reduce((sum, position) => sum + attention[position], 0);
  if (gains && most) {
    if (words[0] === last) {
      faults.push("own_predecessor");
      landed += attention[0];
    }
    if (landed < 0.9) faults.push("leaks");
    if (!faults.length && expected && leader === last && last !== expected) faults.push("too_quiet");
  }
  const facts = {
    last: legible(last), leader: legible(leader), chance: fixed(chance, 4), level: listed(level), tied: listed(followers),
    times: `${most.toLocaleString("en")} time${most === 1 ? "" : "s"}`, expected: legible(expected), votes: most, total: matches.length,
    first: `${fixed(100 * attention[0], 0)}%`, landed: `${fixed(100 * landed, 0)}%`, added: fixed((gains?.[2] ?? 0) * landed * most / matches.length),
  };
  return [said.map((name) => say(name, facts)).join(" "), ...faults.map((name) => say(name, facts))];
}
