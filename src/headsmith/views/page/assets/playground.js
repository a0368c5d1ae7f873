"use strict";
// The playground's controls, and each step worked out in full for one position.

(() => {
  const MOST_WORDS = 2048, MOST_ROWS = 12, MOST_NAMES = 8, MOST_ENTRIES = 4, VISIBLE = 0.005;
  const byId = (id) => document.getElementById(id);
  const GAINS = ["shift", "match", "copy"];
  const FRUIT = "apple banana cherry kiwi lemon";
  const EXAMPLES = {
    "apple at 87.0%": { words: "banana apple cherry banana", vocabulary: FRUIT, gains: [3, 2, 4] },
    "no match": { words: "apple banana cherry kiwi", vocabulary: FRUIT, gains: [3, 2, 4] },
    "a tie": { words: "A B A C A" },
    "a sentence": { words: "the cat sat on the mat and the cat" },
    ...Object.fromEntries(Object.entries(DATA.toys).map(([name, toy]) => [`the toy ${name}`, { toy }])),
  };
  // A real token can hold a space, so in a text box it is one word with the space made visible.
  const typed = (words) => words?.map((word) => legible(word).replace(/\s/g, "␣")).join(" ");
  const wordsIn = (id) => byId(id).value.normalize("NFC").split(/\s+/).filter(Boolean);

  // With `automatic`, the gains are the defaults for whatever is typed.
  const app = { toy: null, automatic: false, step: 0, position: null, run: null };
  app.changed = () => { app.automatic = false; update(); };
  app.rebuilt = () => {
    const focused = document.activeElement.id;
    app.changed();
    drawEditor();
    (byId(focused) ?? byId("editing").firstChild).focus();
  };

  function open({ toy, words, vocabulary, gains }) {
    Object.assign(app, { toy: structuredClone(toy ?? DATA.toys.induction), automatic: !toy && !gains, position: null });
    if (gains) setGains(app.toy, gains);
    byId("words").value = words || app.toy.example || "";
    byId("vocabulary").value = vocabulary || typed(toy?.vocab) || "";
  }

  // Vectors and tables

  function entries(values, names, className = "") {
    const filled = count(values.length).filter((n) => values[n]).sort((a, b) => Math.abs(values[b]) - Math.abs(values[a]));
    const large = filled.filter((n) => Math.abs(values[n]) >= VISIBLE).slice(0, MOST_ENTRIES);
    const chips = large.map((n) => node("span", { className: `chip ${className}` }, `${names(n)} ${className && values[n] > 0 ? "+" : ""}${fixed(values[n])}`));
    const rest = filled.length - large.length;
    return [...chips, rest ? node("small", {}, large.length ? ` and ${rest} smaller` : `${className ? " + " : ""}nearly 0`) : null];
  }

  const orZero = (parts) => (parts.some(Boolean) ? parts : ["0"]);
  const nameOn = (axis, n) => ({ token: legible(app.run.blocks.words[n]), position: `#${n}` })[axis] ?? `d${n}`;

  // Where a head has several terms, each name begins with its term's number.
  function dimensionName({ axes }) {
    return (place) => {
      let term = 0;
      while (place >= app.run.blocks.size(axes[term])) place -= app.run.blocks.size(axes[term++]);
      return (axes.length > 1 ? `${term + 1}:` : "") + nameOn(axes[term], place);
    };
  }

  // The rows that matter, up to `last`, with a line for each stretch that is left out.
  function positionTable(headers, last, cells, leftOut = () => "") {
    const rows = [node("tr", {}, ["position", ...headers].map((text) => node("th", {}, text)))];
    let next = 0;
    for (const position of [...app.shown.positions.filter((p) => p <= last), last + 1]) {
      const gap = `${position - next} left out${leftOut(next, position)}`;
      if (position > next) rows.push(node("tr", {}, node("th", {}, "⋮"), node("td", { colSpan: headers.length, className: "note" }, gap)));
      if (position > last) break;
      const label = node("th", {}, `${position} ${legible(app.run.words[position])}`);
      rows.push(node("tr", { className: position === app.followed ? "followed" : "" }, label, cells(position).map((cell) => node("td", {}, cell))));
      next = position + 1;
    }
    return scrolling(rows);
  }

  function streamTable(stream, added = () => null) {
    const { blocks } = app.run, kinds = [...blocks.kinds];
    return positionTable(kinds.map(([name]) => spoken(name)), stream.length - 1, (position) => {
      const more = added(position);
      return kinds.map(([name, kind]) => orZero([
        ...entries(blocks.part(stream[position], name), (n) => nameOn(kind, n)),
        ...(more ? entries(blocks.part(more, name), (n) => nameOn(kind, n), "added") : []),
      ]));
    });
  }

  // `vector` × the matrix = `result`, with the vector down the side and the result along the foot.
  function productTable({ head, W }, part, vector, result, [from, to]) {
    const { blocks } = app.run, matrix = W[part], name = dimensionName(matrix);
    const cells = new Map(matrix.cells.map(([row, column, value]) => [`${row},${column}`, value]));
    const places = streamPlaces(head[part].map(blockOf), blocks, app.shown);
    let start = 0;
    const dimensions = matrix.axes.flatMap((axis) => {
      start += blocks.size(axis);
      return along(axis, blocks, app.shown).map(([n]) => start - blocks.size(axis) + n).map((n) => [n, name(n)]);
    });
    const writes = part === "output", [rows, columns] = writes ? [dimensions, places] : [places, dimensions];
    const short = (value) => (value ? String(Number(value.toPrecision(3))) : "·");
    const cell = (value, className = "") => node("td", { className: `n ${value ? className : ""}` }, short(value));
    const cut = dimensions.length < matrix.size ? ` Only ${dimensions.length} of the head's ${matrix.size} dimensions are shown.` : "";
    return [scrolling([
      node("tr", {}, node("th"), node("th", { className: "n" }, from), columns.map(([, label]) => node("th", { className: "n" }, label))),
      ...rows.map(([row, label]) => node("tr", {}, node("th", {}, label), cell(vector[row], "given"),
        columns.map(([column]) => cell(cells.get(writes ? `${column},${row}` : `${row},${column}`), "weight")))),
      node("tr", { className: "followed" }, node("th", {}, to), node("td"), columns.map(([column]) => cell(result[column], "given"))),
    ]), node("p", { className: "note" }, `Multiply each line by its entry in the first column, and add up. The matrix is zero for other blocks.${cut}`)];
  }

  // Steps

  const heading = (text) => node("h3", {}, text);
  const sentence = (text, className = "") => node("p", { className }, text);

  function headLesson(depth, seen) {
    const { run, followed } = app, stream = run.streams[depth], { W, keys, values } = seen;
    const { query, scores, weights, mixed, added } = seen.at(followed), top = weights.indexOf(Math.max(...weights));
    const [keyName, valueName] = [W.key, W.value].map(dimensionName), word = (p) => `${legible(run.words[p])} at ${p}`;
    const folded = (title, ...table) => node("details", {}, node("summary", {}, title), productTable(seen, ...table));

    function working(key) {
      const large = count(query.length).filter((n) => Math.abs(query[n] * keys[key][n]) >= VISIBLE);
      const products = large.slice(0, 3).map((n) => `${fixed(query[n])} × ${fixed(keys[key][n])}`);
      return `${[...products, ...(large.length > 3 ? ["…"] : [])].join(" + ")}${large.length ? " = " : ""}${fixed(scores[key])}`;
    }
    const weight = (key) => [node("span", { className: "bar", style: `--weight:${weights[key]}` }), ` ${fixed(weights[key], 4)}`];
    const share = (first, stop) => `, with a weight of ${fixed(weights.slice(first, stop).reduce((sum, w) => sum + w, 0), 4)} in all`;
    return [
      heading(`1. The row of ${word(followed)}, times W_Q, is its query`),
      ...productTable(seen, "query", stream[followed], query, ["row", "query"]),
      heading("2. Each row times W_K is a key. Query · key is its score, and softmax makes weights"),
      sentence(["The query is ", ...orZero(entries(query, keyName))]),
      positionTable(["key", "query · key", "weight"], followed, (key) => [orZero(entries(keys[key], keyName)), working(key), weight(key)], share),
      sentence(byId("hard").checked ? "With hard attention, the highest scores share all the weight." : "A weight is e to the score, divided by the sum of those.", "note"),
      sentence(attends(run, weights), "attends"),
      folded(`W_K, on the row of ${word(top)}`, "key", stream[top], keys[top], ["row", "key"]),
      heading("3. Each row times W_V is a value, and the weights mix them"),
      positionTable(["weight", "value"], followed, (key) => [weight(key), orZero(entries(values[key], valueName))], share),
      sentence(["The mixture is ", ...orZero(entries(mixed, valueName))]),
      folded(`W_V, on the row of ${word(top)}`, "value", stream[top], values[top], ["row", "value"]),
      heading("4. The mixture times W_O is added to the row"),
      folded("W_O, on the mixture", "output", mixed, added, ["mixture", "added"]),
      sentence(["Every position does the same. What was there is plain, and ", node("span", { className: "chip added" }, "what this head adds"), " is marked."]),
      streamTable(stream, (position) => seen.at(position).added),
    ];
  }

  function predictLesson() {
    const { blocks, streams, probabilities } = app.run, logits = blocks.part(streams.at(-1).at(-1), WHAT);
    const best = count(probabilities.length).sort((a, b) => probabilities[b] - probabilities[a]).slice(0, MOST_NAMES);
    const rest = probabilities.length - best.length;
    return [
      streamTable(streams.at(-1)),
      sentence("The last row's “what I am” is the logits, and softmax turns them into probabilities."),
      scrolling([
        node("tr", {}, ["word", "logit", "probability"].map((text) => node("th", {}, text))),
        ...best.map((n) => node("tr", {}, node("th", {}, legible(blocks.words[n])), node("td", { className: "n" }, fixed(logits[n])),
          node("td", {}, node("span", { className: "bar", style: `--weight:${probabilities[n]}` }), ` ${fixed(probabilities[n], 4)}`))),
      ]),
      rest ? sentence(`${rest} less likely words are left out.`, "note") : "",
    ];
  }

  function whatMatters(seen) {
    const { words, blocks } = app.run, { followed } = app, found = seen?.at(followed);
    const attended = found ? count(followed + 1).sort((a, b) => found.weights[b] - found.weights[a]).slice(0, 4) : [];
    const wanted = [followed, ...attended.flatMap((p) => [p, p - 1]), followed - 1, ...count(Math.min(words.length, MOST_ROWS))];
    const positions = [...new Set(wanted.filter((p) => p >= 0))].slice(0, MOST_ROWS);
    const present = positions.map((p) => blocks.numbers.get(words[p])).filter((n) => n !== undefined);
    const named = [...new Set([...present, ...count(Math.min(blocks.words.length, MOST_NAMES))])].slice(0, MOST_NAMES);
    return { positions: positions.sort((a, b) => a - b), words: named.sort((a, b) => a - b) };
  }

  function drawLesson() {
    const { run } = app, heads = run.layers.flatMap((layer, depth) => layer.map((seen) => [depth, seen]));
    const [depth, seen] = heads[app.step - 1] ?? [];
    app.followed = Math.min(app.position ?? Infinity, run.words.length - 1);
    app.shown = whatMatters(seen);
    byId("position").value = app.followed;
    const embedded = "Each position gets a row with two one-hots: which word it is, and where it is. Other blocks are empty.";
    const parts = seen ? headLesson(depth, seen) : app.step ? predictLesson() : [sentence(embedded), streamTable(run.streams[0])];
    byId("lesson").replaceChildren(...parts);
  }

  // Controls

  // Rebuilt only when their labels change, so that the one in use keeps the focus.
  function relabel(host, labels, make) {
    if (host.dataset.labels === labels.join("\n")) return;
    host.dataset.labels = labels.join("\n");
    host.replaceChildren(...labels.map(make));
  }

  function drawControls(source) {
    const gains = gainsOf(app.toy), heads = app.toy.layers.flatMap(({ heads }, n) => heads.map(({ name }) => `Layer ${n + 1}: ${name}`));
    app.step = Math.min(app.step, heads.length + 1);
    relabel(byId("steps"), ["Embed", ...heads, "Predict"], (text, step) => (
      node("label", {}, node("input", { type: "radio", name: "step", checked: step === app.step, oninput: () => { app.step = step; } }), ` ${text}`)));
    byId("gains").hidden = !gains;
    gains?.forEach((gain, n) => {
      const slider = byId(`gain-${GAINS[n]}`), box = byId(`${slider.id}-box`);
      if (slider !== source) Object.assign(slider, { max: Math.max(n === 2 ? 16 : 8, Math.ceil(gain)), value: gain });
      if (box !== source) box.value = Number(gain.toPrecision(6));
    });
  }

  function drawEditor() {
    if (byId("editing").open) byId("editor").replaceChildren(...editorForm(app));
  }

  function runTyped() {
    const words = app.words = wordsIn("words"), given = [...new Set(wordsIn("vocabulary"))];
    if (!words.length || words.length > MOST_WORDS) throw new Mistake(`Type from 1 to ${MOST_WORDS} words, with spaces between.`);
    const maps = headsOf(app.toy).flatMap(termsOf).flatMap(({ term }) => Object.entries(term.map ?? {}).flat());
    const known = new Set(given), strange = [...new Set([...words, ...(given.length ? [] : [...maps, ...app.toy.vocab ?? []])])].filter((word) => !known.has(word)).sort();
    const vocabulary = [...given, ...strange];
    if (app.automatic) setGains(app.toy, defaultGains(words.length, vocabulary.length));
    app.run = forward(app.toy, byId("bos").checked ? [null, ...words] : words, vocabulary, byId("hard").checked);
    return given.length && strange.length ? `Not in the vocabulary, so added to it for this sequence: ${listed(strange)}. That changes every probability.` : "";
  }

  function update(source) {
    try {
      byId("status").textContent = runTyped();
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      byId("status").textContent = error.message;
      app.run = null;
    }
    drawControls(source);
    const [conclusion, ...faults] = app.run ? conclusions(app.toy, app.run) : [""];
    byId("prediction").replaceChildren(sentence(conclusion, "answer"), ...faults.map((fault) => sentence(fault, "warning")));
    relabel(byId("position"), app.run?.words.map((word, p) => `${p} ${legible(word)}`) ?? [], (text, value) => node("option", { value }, text));
    if (app.run) drawLesson();
    else byId("lesson").replaceChildren();
    // The page's own trace is of how things began, and would now contradict the playground.
    const state = JSON.stringify([app.toy.layers, app.words, app.run?.blocks.words, byId("bos").checked, byId("hard").checked]);
    app.opening ??= state;
    for (const part of document.querySelectorAll("[id^=traced], [data-goto^=traced]")) part.hidden = state !== app.opening;
  }

  const { start } = DATA;
  open({ ...start, words: typed(start.words), vocabulary: typed(start.vocabulary) });
  if (start.vocabulary.join() === [...new Set(start.words)].sort().join() && !start.toy?.vocab) byId("vocabulary").value = "";
  byId("hard").checked = start.hard;
  byId("bos").checked = start.bos;
  byId("steps").ariaLabel = "Step";
  byId("examples").append(...Object.keys(EXAMPLES).map((name) => node("option", {}, name)));
  byId("editing").addEventListener("toggle", drawEditor);
  byId("reset-gains").addEventListener("click", () => { app.automatic = true; update(); drawEditor(); });
  byId("playground-app").addEventListener("input", ({ target }) => {
    if (target.closest("#editor")) return;
    if (target.id === "position") app.position = Number(target.value);
    if (target.id === "position" || target.name === "step") {
      if (app.run) drawLesson();
      return;
    }
    if (target.id === "words") app.position = null;
    if (target.id === "examples" && target.value) {
      open(EXAMPLES[target.value]);
      byId("bos").checked = true;
      byId("hard").checked = false;
    } else {
      byId("examples").value = "";
    }
    if (target.id.startsWith("gain-")) {
      if (target.value === "" || !target.validity.valid) return;
      setGains(app.toy, gainsOf(app.toy).with(GAINS.indexOf(target.id.split("-")[1]), target.valueAsNumber));
      app.automatic = false;
    }
    update(target);
    drawEditor();
  });
  whenVisible(byId("playground-app"), update);
})();
