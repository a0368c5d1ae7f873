"use strict";
// Any toy, as handmade/matrices.py and handmade/circuit.py run it. A browser test holds it to them.
// A matrix is kept as the cells that are not zero, since most are.

const [WHAT, WHERE, STREAM] = ["what_i_am", "where_i_am", "stream"];
const PAIRS = [["query", "key"], ["value", "output"]];

class Mistake extends Error {}

const say = (name, facts) => DATA.sentences[name].replace(/\{(\w+)\}/g, (_, key) => facts[key]);
const count = (size) => [...Array(size).keys()];
const blockOf = (term) => term.read ?? term.write;
const oriented = (part, [from, to, value]) => (part === "output" ? [to, from, value] : [from, to, value]);
const kindsOf = (toy) => new Map([[WHAT, "token"], ...Object.entries(toy.blocks), [WHERE, "position"]]);
const headsOf = (toy) => toy.layers.flatMap(({ heads }) => heads);
const termsOf = (head) => PAIRS.flat().flatMap((part) => head[part].map((term, n) => ({ head, part, n, term })));

// An axis is "token", "position", or a plain size.
class Blocks {
  constructor(toy, words, length) {
    this.kinds = kindsOf(toy);
    Object.assign(this, { words, length, matrixWords: toy.vocab ?? words, start: new Map(), width: 0 });
    this.numbers = new Map(words.map((word, number) => [word, number]));
    const terms = headsOf(toy).flatMap(termsOf); // there is room for all that they write beyond the sequence's end
    this.positions = terms.reduce((sum, { term }) => sum + Math.max(-(term.back ?? 0), 0), Math.max(length, ...terms.map((t) => this.covered(t))));
    for (const [name, kind] of this.kinds) {
      this.start.set(name, this.width);
      this.width += this.size(kind);
    }
  }

  covered({ head, part, n, term }) {
    if (!term.matrix) return 0;
    const [rows, dimensions] = oriented(part, [term.matrix.length, term.matrix[0].length]), block = blockOf(term);
    const own = block === STREAM ? Math.floor(this.inStream(rows)) : this.kinds.get(block) === "position" ? rows : 0;
    return Math.max(own, this.axis(head, part, n) === "position" ? dimensions : 0);
  }

  inStream(width) {
    const tokens = [...this.kinds.values()].filter((kind) => kind === "token").length;
    return (width - tokens * this.matrixWords.length) / (this.kinds.size - tokens);
  }

  size(axis) { return { token: this.words.length, position: this.positions }[axis] ?? axis; }

  part(row, name) { return row.subarray(this.start.get(name), this.start.get(name) + this.size(this.kinds.get(name))); }

  number(word, place) {
    if (!this.numbers.has(word)) throw new Mistake(say("unknown_word", { place, word }));
    return this.numbers.get(word);
  }

  // The head's own dimensions, where the n-th terms of a pair meet.
  axis(head, part, n) {
    const pair = PAIRS.find((sides) => sides.includes(part));
    const own = pair.map((side) => {
      const term = head[side][n];
      if (term.matrix) return side === "output" ? term.matrix.length : term.matrix[0].length;
      return term.total ? 1 : this.kinds.get(blockOf(term));
    });
    const fixed = own.filter((_, side) => !head[pair[side]][n].matrix);
    const found = new Set(fixed.length ? fixed : own);
    if (found.size > 1) this.misfit(placeOf(head, pair[0], n), ...own);
    return [...found][0];
  }

  misfit(place, ...axes) {
    const [size, other] = axes.map((axis) => ({ token: "one entry for each word", position: "one entry for each position" })[axis] ?? `size ${axis}`);
    throw new Mistake(say("sizes", { place, size, other }));
  }

  // Where each of a matrix's `length` rows goes along an axis.
  fitted(length, axis, place) {
    if (axis === "position") return count(length);
    if (length !== (axis === "token" ? this.matrixWords.length : axis)) this.misfit(place, length, axis);
    return axis === "token" ? this.matrixWords.map((word) => this.number(word, place)) : count(length);
  }

  streamRows(length, block, place) {
    const kinds = block === STREAM ? [...this.kinds] : [[block, this.kinds.get(block)]];
    const words = this.matrixWords.length, positions = this.inStream(length);
    if (block === STREAM && !(Number.isInteger(positions) && positions >= this.length)) this.misfit(place, length, this.width);
    return kinds.flatMap(([name, kind]) => {
      const size = block !== STREAM ? length : kind === "token" ? words : positions;
      return this.fitted(size, kind, place).map((n) => this.start.get(name) + n);
    });
  }

  // A term's cells before its gain, as [place in the stream, the head's dimension, value].
  cells(head, part, n) {
    const term = head[part][n], place = placeOf(head, part, n), axis = this.axis(head, part, n);
    const block = blockOf(term), first = this.start.get(block);
    if (term.matrix) {
      const [length, dimensions] = oriented(part, [term.matrix.length, term.matrix[0].length]);
      const rows = this.streamRows(length, block, place), columns = this.fitted(dimensions, axis, place);
      return term.matrix.flatMap((row, from) => row.map((value, to) => oriented(part, [from, to, value])))
        .map(([row, column, value]) => [rows[row], columns[column], value])
        .filter(([, , value]) => value);
    }
    const all = count(this.size(this.kinds.get(block)));
    if (term.total) return all.map((row) => [first + row, 0, 1]);
    const moves = term.map
      ? Object.entries(term.map).map((pair) => pair.map((word) => this.number(word, place)))
      : all.map((from) => [from, from - (term.back ?? 0)]).filter(([, to]) => to in all);
    return moves.map((move) => oriented(part, move)).map(([row, column]) => [first + row, column, 1]);
  }

  matrix(head, part) {
    const matrix = { cells: [], axes: [], size: 0 };
    head[part].forEach((term, n) => {
      for (const [row, column, value] of this.cells(head, part, n)) matrix.cells.push([row, matrix.size + column, term.gain * value]);
      matrix.axes.push(this.axis(head, part, n));
      matrix.size += this.size(matrix.axes.at(-1));
    });
    return matrix;
  }
}

const placeOf = (head, part, n) => `Head “${head.name}”, ${part} term ${n + 1}`;

function softmax(scores, hard = false) {
  const top = Math.max(...scores);
  const weights = scores.map((score) => (hard ? Number(score - top > -1e-9) : Math.exp(score - top)));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  return weights.map((weight) => weight / total);
}

function attending(stream, head, blocks, hard) {
  const W = Object.fromEntries(PAIRS.flat().map((part) => [part, blocks.matrix(head, part)]));
  const [queries, keys, values] = ["query", "key", "value"].map((part) => stream.map((row) => {
    const product = new Float64Array(W[part].size);
    for (const cell of W[part].cells) product[cell[1]] += row[cell[0]] * cell[2];
    return product;
  }));
  const filled = (vector) => {
    const places = [];
    for (let n = 0; n < vector.length; n++) if (vector[n]) places.push(n);
    return places;
  };
  const carried = values.map(filled);

  function at(position) {
    const query = queries[position], scores = new Float64Array(position + 1);
    for (const n of filled(query)) for (let key = 0; key <= position; key++) scores[key] += query[n] * keys[key][n];
    const weights = softmax(scores, hard), mixed = new Float64Array(W.value.size), added = new Float64Array(blocks.width);
    for (let key = 0; key <= position; key++) for (const n of carried[key]) mixed[n] += weights[key] * values[key][n];
    for (const cell of W.output.cells) added[cell[0]] += mixed[cell[1]] * cell[2];
    return { query, scores, weights, mixed, added };
  }
  return { head, W, keys, values, at };
}

// `words` begins with null if there is a start token.
function forward(toy, words, vocabulary, hard) {
  const blocks = new Blocks(toy, vocabulary, words.length), written = new Set([WHAT, WHERE, STREAM]);
  const streams = [words.map((word, position) => {
    const row = new Float64Array(blocks.width);
    blocks.part(row, WHERE)[position] = 1;
    if (word !== null) blocks.part(row, WHAT)[blocks.numbers.get(word)] = 1;
    return row;
  })];
  const layers = toy.layers.map(({ heads }) => {
    const terms = heads.flatMap(termsOf), stream = streams.at(-1);
    for (const { head, part, n, term } of terms) {
      if (term.read && !written.has(term.read)) throw new Mistake(say("unwritten", { place: placeOf(head, part, n), block: term.read }));
    }
    for (const { term } of terms) for (const name of blockOf(term) === STREAM ? blocks.kinds.keys() : [term.write]) written.add(name);
    const seen = heads.map((head) => attending(stream, head, blocks, hard));
    streams.push(stream.map((row, position) => {
      const sum = row.slice();
      for (const { added } of seen.map((head) => head.at(position))) for (let n = 0; n < sum.length; n++) sum[n] += added[n];
      return sum;
    }));
    return seen;
  });
  const probabilities = [...softmax(blocks.part(streams.at(-1).at(-1), WHAT))];
  if (!probabilities.every(Number.isFinite)) throw new Mistake("This toy's numbers grow too large to hold. Lower its gains.");
  return { words, blocks, streams, layers, probabilities };
}

function defaultGains(length, size) {
  const copy = Math.ceil(Math.max(1 + Math.log(200 * size), 2 * length));
  const sharp = Math.ceil(10 * Math.sqrt(Math.log(1e4 * length * copy))) / 10;
  return [sharp, sharp, copy];
}

// As handmade/induction.py: null unless it is the induction toy with only its gains changed.
function gainsOf(toy) {
  const wiring = ({ layers }) => JSON.stringify(layers.map(({ heads }) => heads.map((head) => termsOf(head).map(
    ({ part, term }) => [part, blockOf(term), term.back || 0, Boolean(term.map || term.matrix || term.total)]))));
  const gains = headsOf(toy).flatMap(termsOf).map(({ term }) => term.gain);
  if (wiring(toy) !== wiring(DATA.toys.induction) || Math.min(...gains) < 0) return null;
  const [shift, note, match, copy] = count(4).map((n) => gains[2 * n] * gains[2 * n + 1]);
  return [Math.sqrt(shift), Math.sqrt(note * match), copy];
}

function setGains(toy, [shift, match, copy]) {
  const gains = [shift, shift, 1, 1, match, match, copy, 1];
  headsOf(toy).flatMap(termsOf).forEach(({ term }, n) => { term.gain = gains[n]; });
}
