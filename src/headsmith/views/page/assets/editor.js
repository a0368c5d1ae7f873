"use strict";
// The heads as a form, and as a file for --toy.

const MOST = { layers: 6, heads: 16, blocks: 16, terms: 8 };
const spoken = (block) => block.replaceAll("_", " ").replace(/\bi am\b/, "I am");

function node(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child ?? false));
  return made;
}

const button = (text, onclick, more = {}) => node("button", { type: "button", onclick, ...more }, text);
const scrolling = (rows) => node("div", { className: "scroll", tabIndex: 0 }, node("table", { className: "steady" }, rows));

function numberBox(label, value, set, more = {}) {
  const oninput = ({ target }) => target.value !== "" && target.validity.valid && set(target.valueAsNumber);
  return node("input", { type: "number", step: "any", min: -1e6, max: 1e6, value, ariaLabel: label, oninput, ...more });
}

// The names along an axis that are `shown`, by their places, and a word on the rest.
function along(axis, blocks, shown) {
  const places = { token: shown.words, position: shown.positions }[axis] ?? count(Math.min(axis, 8));
  const name = (n) => ({ token: legible(blocks.words[n]), position: `#${n}` })[axis] ?? `d${n}`;
  return places.map((n) => [n, name(n)]);
}

function streamPlaces(names, blocks, shown) {
  return [...blocks.kinds].filter(([name]) => names.includes(name) || names.includes(STREAM)).flatMap(([name, kind]) => (
    along(kind, blocks, shown).map(([n, label]) => [blocks.start.get(name) + n, `${spoken(name)}: ${label}`])));
}

// Every matrix rewritten for today's vocabulary, so that the toy can take that as its own.
function adoptVocabulary(toy, blocks, also = null) {
  const wanted = headsOf(toy).flatMap(termsOf).filter(({ term }) => term.matrix || term === also);
  const matrices = wanted.map(({ head, part, n, term }) => {
    const block = blockOf(term), first = blocks.start.get(block) ?? 0;
    const length = block === STREAM ? blocks.width : blocks.size(blocks.kinds.get(block));
    const rows = count(length).map(() => Array(blocks.size(blocks.axis(head, part, n))).fill(0));
    for (const [row, column, value] of blocks.cells(head, part, n)) rows[row - first][column] = value;
    return part === "output" ? count(rows[0].length).map((column) => rows.map((row) => row[column])) : rows;
  });
  wanted.forEach(({ term }, n) => {
    for (const shape of ["back", "map", "total"]) delete term[shape];
    term.matrix = matrices[n];
  });
  toy.vocab = blocks.words;
}

// `app` has the toy, the last run that worked, and what to call after a change.
function cellGrid(app, head, part, n, converted) {
  if (!app.run) return node("p", { className: "note" }, "Put the mistake above right to see the cells.");
  const { blocks } = app.run, term = head[part][n], axis = blocks.axis(head, part, n), block = blockOf(term);
  const cells = new Map(blocks.cells(head, part, n).map(([row, column, value]) => [`${row},${column}`, value]));
  const columns = along(axis, blocks, app.shown), rows = streamPlaces([block], blocks, app.shown);

  function set(row, column, value) {
    adoptVocabulary(app.toy, app.run?.blocks ?? blocks, term);
    const place = row - (blocks.start.get(block) ?? 0);
    if (part === "output") term.matrix[column][place] = value;
    else term.matrix[place][column] = value;
    converted();
    app.changed();
  }
  return scrolling([
    node("tr", {}, node("th", {}, columns.length < blocks.size(axis) ? `${columns.length} of ${blocks.size(axis)}, × gain` : "× gain"), columns.map(([, name]) => node("th", {}, name))),
    ...rows.map(([row, from]) => node("tr", {}, node("th", {}, from), columns.map(([column, to]) => (
      node("td", {}, numberBox(`${placeOf(head, part, n)}, ${from} and ${to}`, cells.get(`${row},${column}`) ?? 0, (value) => set(row, column, value))))))),
  ]);
}

function termForm(app, head, part, n, id) {
  const term = head[part][n], verb = part === "output" ? "write" : "read", place = placeOf(head, part, n);
  const kinds = kindsOf(app.toy), names = [...new Set([...kinds.keys(), blockOf(term)])];
  const plain = (block) => { head[part][n] = { [verb]: block, gain: term.gain }; app.rebuilt(); };
  const select = node("select", { id, ariaLabel: `${place}, block`, onchange: () => plain(select.value) },
    names.map((name) => node("option", { value: name, selected: name === blockOf(term) }, spoken(name))));
  const cells = node("div"), details = node("details", { ontoggle: fill }, node("summary", {}, "Cells"), cells);
  const back = node("label", {}, "back ", numberBox(`${place}, back`, term.back ?? 0, (value) => { term.back = value; app.changed(); fill(); }, { step: 1, min: -2048, max: 2048 }));
  const reset = button("", () => plain(blockOf(term) === STREAM ? WHAT : blockOf(term)), { id: `${id}-reset` });

  function fill() { cells.replaceChildren(details.open ? cellGrid(app, head, part, n, showShape) : ""); }
  function showShape() {
    const shape = ["map", "matrix", "total"].find((name) => term[name]);
    Object.assign(reset, { hidden: !shape, textContent: `Drop its ${shape}` });
    back.hidden = Boolean(shape) || kinds.get(blockOf(term)) !== "position";
  }
  showShape();
  const gain = numberBox(`${place}, gain`, term.gain, (value) => { term.gain = value; app.changed(); });
  return node("div", { className: "term" }, node("label", {}, node("b", {}, part), ` ${verb}s `, select), node("label", {}, "gain ", gain), back, reset, details);
}

function headForm(app, layer, number) {
  const { toy } = app, { heads } = toy.layers[layer], head = heads[number], id = `head-${layer}-${number}`;
  const changing = (work) => () => { work(); app.rebuilt(); };
  const name = node("input", { type: "text", value: head.name, ariaLabel: "Name", oninput: () => { head.name = name.value; app.changed(); } });
  const pairs = PAIRS.flatMap((pair) => [
    ...head[pair[0]].map((_, n) => node("div", { className: "row" }, pair.map((part) => termForm(app, head, part, n, `${id}-${part}-${n}`)))),
    node("div", { className: "controls" },
      button(`Add a ${pair.join(" and ")}`, changing(() => pair.forEach((part) => head[part].push(newTerm(part)))), { id: `${id}-more-${pair[0]}`, disabled: head[pair[0]].length === MOST.terms }),
      head[pair[0]].length > 1 ? button("Remove the last", changing(() => pair.forEach((part) => head[part].pop())), { id: `${id}-less-${pair[0]}` }) : null),
  ]);
  const remove = changing(() => {
    heads.splice(number, 1);
    if (!heads.length) toy.layers.splice(layer, 1);
  });
  return node("fieldset", { className: "head" },
    node("legend", {}, `Layer ${layer + 1} `, name, " ", headsOf(toy).length > 1 ? button("Remove this head", remove) : null), pairs);
}

const newTerm = (part) => ({ [part === "output" ? "write" : "read"]: WHAT, gain: 1 });

function editorForm(app) {
  const { toy } = app, depths = count(Math.min(toy.layers.length + 1, MOST.layers));
  const layer = node("select", { id: "new-layer" }, depths.map((n) => node("option", { value: n }, `layer ${n + 1}`)));
  const name = node("input", { id: "new-block", type: "text", size: 12, required: true, pattern: "\\p{L}[\\p{L}\\p{N}_]{0,39}" });
  const kind = node("select", { ariaLabel: "Its kind" }, ["token", "position"].map((text) => node("option", {}, text)));

  function addHead() {
    const { heads } = toy.layers[layer.value] ??= { heads: [] };
    const terms = PAIRS.flat().map((part) => [part, [newTerm(part)]]);
    if (heads.length < MOST.heads) heads.push({ name: `head ${headsOf(toy).length + 1}`, ...Object.fromEntries(terms) });
    app.rebuilt();
  }
  function addBlock() {
    const taken = [WHAT, WHERE, STREAM, ...Object.keys(toy.blocks)].includes(name.value);
    const fault = taken ? "That name is taken." : Object.keys(toy.blocks).length === MOST.blocks ? "A toy has at most 16 blocks." : "";
    name.setCustomValidity(fault);
    if (!name.reportValidity()) return;
    toy.blocks[name.value] = kind.value;
    app.rebuilt();
  }
  function save() {
    if (app.run) adoptVocabulary(toy, app.run.blocks);
    app.changed();
    const href = URL.createObjectURL(new Blob([toyFile(toy, app.words)], { type: "application/toml" }));
    node("a", { href, download: "toy.toml" }).click();
  }
  return [
    ...toy.layers.flatMap(({ heads }, depth) => heads.map((_, number) => headForm(app, depth, number))),
    node("div", { className: "controls" }, node("label", {}, "A new head in ", layer), button("Add the head", addHead, { id: "add-head" })),
    node("div", { className: "controls" }, node("label", {}, "A new block called ", name), kind, button("Add the block", addBlock, { id: "add-block" })),
    node("p", {}, button("Save toy.toml", save, { id: "save-toy" }), " Then run ", node("code", {}, "headsmith trace --toy toy.toml")),
  ];
}

function toyFile(toy, words) {
  const key = (name) => (/^[a-z_]+$/i.test(name) ? name : written(name));
  function written(value) {
    if (Array.isArray(value)) return `[${value.map(written).join(", ")}]`;
    if (typeof value === "object") return `{ ${Object.entries(value).map(([name, inner]) => `${key(name)} = ${written(inner)}`).join(", ")} }`;
    return JSON.stringify(value).replaceAll("\x7f", "\\u007f");
  }
  const lines = (table) => Object.entries(table).filter(([, value]) => value).map(([name, value]) => `${name} = ${written(value)}\n`).join("");
  const layers = toy.layers.map(({ heads }) => `\n[[layers]]\n${heads.map((head) => `[[layers.heads]]\n${lines(head)}`).join("\n")}`);
  return lines({ example: words.join(" "), vocab: toy.vocab, blocks: toy.blocks }) + layers.join("");
}
