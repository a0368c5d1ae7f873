"use strict";
// The hand-built circuit again, for the playground. A browser test holds it to handmade/circuit.py.
// The matrices only pick and place blocks, so their products are written out as sums.

function defaultGains(length, size) {
  const copy = Math.ceil(Math.max(1 + Math.log(200 * size), 2 * length));
  const sharp = Math.ceil(10 * Math.sqrt(Math.log(1e4 * length * copy))) / 10;
  return [sharp, sharp, copy];
}

function normalised(values) {
  const total = values.reduce((sum, value) => sum + value, 0);
  return values.map((value) => value / (total || 1));
}

function softmax(scores) {
  const top = Math.max(...scores);
  return normalised(scores.map((score) => Math.exp(score - top)));
}

// `rows` are the positions whose stream after layer 2 is wanted.
function forward(words, vocabulary, [g1, g2, g3], { hard, bos }, rows = []) {
  const number = new Map(vocabulary.map((word, index) => [word, index]));
  const ids = [...(bos && !hard ? [null] : []), ...words.map((word) => number.get(word))];
  const last = ids.length - 1;
  const upTo = (query, value) => Array.from({ length: query + 1 }, (_, key) => value(key));

  function mixture(weights) { // of the values, which are "what I am"
    const sum = vocabulary.map(() => 0);
    weights.forEach((weight, key) => { if (ids[key] !== null) sum[ids[key]] += weight; });
    return sum;
  }

  const what = ids.map((id) => vocabulary.map((_, word) => Number(word === id)));
  const shiftScores = (query) => upTo(query, (key) => (key === query - 1) * (hard ? 1 : g1 * g1));
  const shift = (query) => (hard ? shiftScores(query) : softmax(shiftScores(query)));
  const before = ids.map((_, query) => mixture(shift(query)));
  const matchScores = (query) => upTo(query, (key) => (before[key][ids[query]] ?? 0) * (hard ? 1 : g2 * g2));

  function match(query) {
    const scores = matchScores(query);
    if (!hard) return softmax(scores);
    return normalised(scores.some(Boolean) ? scores : upTo(query, (key) => Number(key > 0)));
  }

  const copied = (query) => mixture(match(query)).map((value, word) => (hard ? value : what[query][word] + g3 * value));
  const probabilities = hard ? copied(last) : softmax(copied(last));
  const counts = mixture(upTo(last, (key) => Number(key > 0 && ids[key - 1] === ids[last])));
  const most = Math.max(...counts);
  const leaders = vocabulary.filter((_, word) => most > 0 && counts[word] === most);
  return {
    ids, what, before, probabilities, leaders,
    after: new Map(rows.map((row) => [row, copied(row)])),
    layers: [
      { scores: shiftScores(last), weights: shift(last) },
      { scores: matchScores(last), weights: match(last) },
    ],
    prediction: leaders.length === 1 ? vocabulary[probabilities.indexOf(Math.max(...probabilities))] : null,
  };
}
