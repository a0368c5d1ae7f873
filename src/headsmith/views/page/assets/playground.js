"use strict";
// The playground's controls and its table of the residual stream.

(() => {
  const MOST_WORDS = 2048, MOST_ROWS = 24, MOST_COLUMNS = 9;
  const byId = (id) => document.getElementById(id);
  const start = JSON.parse(byId("playground-app").dataset.start);
  const sliders = ["shift", "match", "copy"].map((name) => byId(`gain-${name}`));
  const legible = (word) => word
    .replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length))
    .replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll("\r", "␍")
    .replace(/(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
  // A real token can hold a space, so in the text box it is one word with the space made visible.
  const typed = (word) => legible(word).replace(/\s/g, "␣");

  const known = start.vocabulary.map(typed);
  let gains = start.gains; // null: the defaults for whatever is typed

  function settings() {
    const words = byId("words").value.normalize("NFC").split(/\s+/).filter(Boolean);
    const vocabulary = words.every((word) => known.includes(word)) ? known : [...new Set(words)].sort();
    const step = Number(document.querySelector("[name=step]:checked").value);
    const hard = byId("hard").checked;
    return { words, vocabulary, step, hard, bos: byId("bos").checked && !hard };
  }

  function rowsThatMatter(words, offset) {
    const count = words.length + offset;
    if (count <= MOST_ROWS) return [...Array(count).keys()];
    const matches = words.flatMap((word, at) => (word === words.at(-1) ? [at + offset + 1, at + offset] : []));
    const wanted = new Set([count - 1, count - 2, 0, 1, ...matches.filter((row) => row < count)]);
    return [...wanted].slice(0, MOST_ROWS).sort((a, b) => a - b);
  }

  function cell(text, weight, className) {
    const node = element("td", text, `cell ${className}`);
    node.style.setProperty("--weight", Math.min(weight, 1));
    return node;
  }

  const short = (value) => (Math.abs(value) < 0.005 ? "" : String(Number(value.toFixed(2))));

  function blockCells(values, names, className, spread) {
    if (spread) return values.map((value, at) => cell(short(value), value, className + (at ? "" : " first")));
    const top = Math.max(...values);
    return [cell(short(top) && `${names[values.indexOf(top)]} ${short(top)}`, top, `${className} first`)];
  }

  function streamTable(run, rows, { vocabulary, step }) {
    const names = vocabulary.map(legible), places = run.ids.map((_, at) => `#${at}`);
    const blocks = [
      ["what I am", "what", names, (row) => (step >= 2 ? run.after.get(row) : run.what[row])],
      ["before me", "before", names, (row) => (step >= 1 ? run.before[row] : names.map(() => 0))],
      ["where I am", "where", places, (row) => places.map((_, at) => Number(at === row))],
    ];
    const roomy = 2 * names.length + places.length <= 2 * MOST_COLUMNS && innerWidth > 700;
    const layer = run.layers[Math.min(step, 2) - 1];
    const table = element("table"), top = table.insertRow(), second = table.insertRow();
    top.append(element("th"));
    second.append(element("th", "token"));
    for (const [title, className, axes] of blocks) {
      top.append(Object.assign(element("th", title, `block ${className}`), { colSpan: roomy ? axes.length : 1 }));
      second.append(...(roomy ? axes : [""]).map((axis) => element("th", axis, "cell")));
    }
    if (layer) {
      top.append(Object.assign(element("th", "last row attends", "block weight"), { colSpan: 2 }));
      second.append(element("th", "score", "cell"), element("th", "weight", "cell"));
    }
    rows.forEach((row, index) => {
      if (index && rows[index - 1] !== row - 1) table.insertRow().append(element("td", "⋮"));
      const line = table.insertRow();
      line.append(element("td", `${row} ${run.ids[row] === null ? "<s>" : names[run.ids[row]]}`));
      for (const [, className, axes, values] of blocks) line.append(...blockCells(values(row), axes, className, roomy));
      if (layer) line.append(cell(layer.scores[row].toFixed(1), 0, "weight first"), cell(layer.weights[row].toFixed(4), layer.weights[row], "weight"));
    });
    return table;
  }

  function lesson({ words, step, hard, bos }) {
    const last = legible(words.at(-1));
    const alone = bos || hard ? "" : " With no <s>, position 0 has only itself to attend to, and becomes its own predecessor.";
    return [
      "Each position gets a row with two one-hots: which token it is, and where it is. “Before me” is empty.",
      "The query is “where I am” moved back one, and the key is “where I am”, so each position attends to the one before. "
        + `The value is that token, and it is written into “before me”.${alone}`,
      `The query is “what I am” (${last}), and the key is “before me”, which layer 1 wrote: K-composition. `
        + `So the last position attends to whatever followed ${last}, and copies it into “what I am”.`,
      hard ? "Each token gets the weight of the positions that hold it." : "The last row’s “what I am” block is the logits, and softmax turns it into probabilities.",
    ][step];
  }

  function verdict(run, last) {
    if (!run.leaders.length) return `No prediction: nothing matches, since ${last} has not come before.`;
    if (run.prediction === null) return `No prediction: a tie between ${run.leaders.map(legible).join(", ")}.`;
    const wrong = run.prediction === run.leaders[0] ? "" : `, which is wrong: ${legible(run.leaders[0])} is what followed ${last}`;
    return `Prediction: ${legible(run.prediction)}${wrong}.`;
  }

  function predictionTable(run, vocabulary) {
    const table = element("table");
    for (const word of [...vocabulary.keys()].sort((a, b) => run.probabilities[b] - run.probabilities[a]).slice(0, 6)) {
      const line = table.insertRow(), bar = element("span", "", "bar");
      bar.style.setProperty("--weight", run.probabilities[word]);
      line.append(element("td", legible(vocabulary[word])), element("td", run.probabilities[word].toFixed(4), "n"));
      line.insertCell().append(bar);
    }
    return table;
  }

  function update() {
    const now = settings(), { words, vocabulary } = now;
    byId("stream").replaceChildren();
    byId("prediction").replaceChildren();
    if (!words.length || words.length > MOST_WORDS) {
      byId("lesson").textContent = `Type from 1 to ${MOST_WORDS} words, with spaces between.`;
      return;
    }
    const defaults = defaultGains(words.length, vocabulary.length), used = gains ?? defaults;
    sliders.forEach((slider, index) => {
      slider.max = Math.max(index === 2 ? 16 : 8, defaults[index], start.gains?.[index] ?? 0, used[index]);
      Object.assign(slider, { value: used[index], disabled: now.hard });
      slider.nextElementSibling.textContent = Number(used[index].toFixed(2));
    });
    byId("bos").disabled = now.hard;
    const rows = rowsThatMatter(words, Number(now.bos)), run = forward(words, vocabulary, used, now, rows);
    byId("lesson").textContent = lesson(now);
    byId("stream").append(streamTable(run, rows, now));
    if (now.step === 3) byId("prediction").append(element("p", verdict(run, legible(words.at(-1))), "answer"), predictionTable(run, vocabulary));
  }

  byId("words").value = (start.words.length ? start.words.map(typed) : byId("examples").options[1].text.split(" ")).join(" ");
  byId("hard").checked = start.hard;
  byId("bos").checked = start.bos || start.hard;
  byId("reset-gains").addEventListener("click", () => { gains = null; update(); });
  byId("playground-app").addEventListener("input", ({ target }) => {
    if (target.id === "examples" && target.value) byId("words").value = target.value;
    if (sliders.includes(target)) {
      gains = sliders.map((slider) => (slider === target ? Math.round(slider.valueAsNumber * 100) / 100 : slider.valueAsNumber));
    }
    update();
  });
  whenVisible(byId("playground-app"), update);
})();
