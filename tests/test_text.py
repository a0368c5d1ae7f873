"""`--text`: against plain loops, and on files as people really save them."""

import csv
import gzip
import io
import json
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny
from transformers import AutoTokenizer, ByT5Tokenizer

import headsmith
from headsmith import HeadsmithError
from headsmith.analysis.statistics import ratio
from headsmith.handmade.words import stock_words
from headsmith.probes import documents
from headsmith.probes.matches import matches_in

random = np.random.default_rng(0)
DOCUMENTS = [[1, *random.integers(3, 14, n).tolist()] for n in (40, 2, 300, 17, 1, 90)]
FRUIT = " ".join(np.array(stock_words(20))[random.integers(0, 20, 30)])
STORY = f"{FRUIT}\nowl fox\n\n{FRUIT} owl"


def prefix(ids, q, j):
    return next(n for n in range(j + 1) if ids[q - n] != ids[j - n] or j == n)


@given(st.lists(st.integers(1, 3), max_size=30))
def test_matches_equal_a_plain_search(tokens):
    ids = [0, *tokens]
    found = matches_in(np.array(ids), (0,))
    for q in range(len(ids)):
        earlier = [j for j in range(1, q) if ids[j] == ids[q]]
        assert np.flatnonzero(found.earlier[q]).tolist() == earlier
        assert found.prefix[q] == max((prefix(ids, q, j) for j in earlier), default=0)
        assert found.distance[q] == (q - earlier[-1] if earlier else 0)
        assert found.predicted[q] == any(ids[q + 1 : q + 2] == [ids[j + 1]] for j in earlier)


@pytest.mark.parametrize("variant", ["gpt2", "llama", "bloom"])
def test_scores_and_curves_equal_a_plain_loop(variant):
    plain = tiny(variant, "eager")
    text = headsmith.scan(plain, text=DOCUMENTS).text
    rows = {
        "previous_token": [],
        "duplicate_token": [],
        "induction": [],
        "chance": [],
        "two": [],
        "far": [],
    }
    for ids in DOCUMENTS:
        pattern = reference.patterns(plain, [ids])[2, 0, 4]
        for q in range(1, len(ids)):
            rows["previous_token"].append(pattern[q, q - 1])
            if earlier := [j for j in range(1, q) if ids[j] == ids[q]]:
                score = sum(pattern[q, j + 1] for j in earlier)
                rows["duplicate_token"].append(pattern[q, earlier].sum())
                rows["induction"].append(score)
                rows["chance"].append(len(earlier) / (q + 1))
                rows["two"] += [score] * (max(prefix(ids, q, j) for j in earlier) in (2, 3))
                rows["far"] += [score] * (16 <= q - earlier[-1] < 32)
    got = text.heads["2.4"].model_dump() | {"chance": text.chance.induction}
    got |= {
        "two": text.curves.by_prefix.heads["2.4"][1],
        "far": text.curves.by_distance.heads["2.4"][4],
    }
    assert {name: got[name] for name in rows} == pytest.approx(
        {n: np.mean(v) for n, v in rows.items()}, abs=1e-5
    )
    assert text.counts.matched == len(rows["induction"])


def test_effects_and_passages_equal_a_plain_loop():
    plain = tiny("gpt_neox", "eager")
    ablation = headsmith.ablate(plain, "1.2", text=DOCUMENTS)
    mean = torch.cat([reference.outputs(plain, [ids])[1][0] for ids in DOCUMENTS]).mean(0)
    rows = []

    def losses(ids):
        return (
            -plain(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        )

    for number, ids in enumerate(DOCUMENTS, start=1):
        intact = losses(ids)
        with reference.replacing(plain, "1.2", mean):
            rise = losses(ids) - intact
        pairs = list(pairwise(ids))
        rows += [
            (number, q, pair in pairs[1:q], intact[q], rise[q]) for q, pair in enumerate(pairs)
        ]
    document, position, predicted, intact, rise = np.array(rows, dtype=float).T
    text, predicted = ablation.text, predicted > 0
    effect = text.effects["1.2"].rise
    assert text.loss.overall.value == pytest.approx(intact.mean(), abs=1e-5)
    assert (effect.predicted.value, effect.rest.value) == pytest.approx(
        (rise[predicted].mean(), rise[~predicted].mean()), abs=1e-5
    )
    sums, counts = (np.bincount(document.astype(int), weights)[1:] for weights in (rise, None))
    assert effect.overall.half_width == pytest.approx(ratio(sums, counts).half_width, rel=1e-3)
    assert effect.by_position[3] == pytest.approx(rise[(position + 1) // 8 == 1].mean(), abs=1e-5)
    early, late = (
        intact[(document == 3) & (low <= position + 1) & (position + 1 <= high)]
        for low, high in (text.early, text.late)
    )
    assert text.loss.late_minus_early.value == pytest.approx(late.mean() - early.mean(), abs=1e-5)
    best, passage = np.where(position > 0, rise, 0).argmax(), text.passages["1.2"].helps[0]
    assert (passage.document, passage.token) == (document[best], position[best])
    marked = {piece.mark: piece.text.strip() for piece in passage.pieces}
    ids = DOCUMENTS[passage.document - 1]
    assert (marked["current"], marked["next"]) == (
        f"#{ids[passage.token]}",
        f"#{ids[passage.token + 1]}",
    )


def numbers(value):
    if isinstance(value, dict | list):
        return [
            n
            for item in (value.values() if isinstance(value, dict) else value)
            for n in numbers(item)
        ]
    return [value] if isinstance(value, int | float) else []


def test_mixed_lengths_give_the_same_figures_batched_as_one_by_one(monkeypatch):
    model, figures = headsmith.load(tiny("llama")), []
    for size in (1, 6):
        monkeypatch.setattr("headsmith.models.model.Model.batch_size", lambda *_, size=size: size)
        figures.append(numbers(headsmith.ablate(model, "0.1", text=DOCUMENTS).text.model_dump()))
    assert figures[0] == pytest.approx(figures[1], abs=1e-4)


def test_the_planted_circuit_scores_one_at_every_prefix_and_distance(toy):
    found = headsmith.find(toy, text=[STORY, STORY + " gibberish gibberish"])
    text = found.text
    for curves in (text.curves, text.probe_curves):
        assert curves.by_prefix.buckets[:5] == [1, 2, 4, 8, 16]
        assert min(*curves.by_prefix.heads["1.0"], *curves.by_distance.heads["1.0"]) > 0.99
    assert text.counts.unknown_tokens == 2
    assert text.effects["induction heads"].rise.predicted.value > 1
    assert text.effects["control 1"].rise.overall.value == pytest.approx(0, abs=1e-5)
    marked = {piece.mark: piece.text for piece in text.passages["1.0"].helps[0].pieces}
    assert marked["attended"] == marked["next"]
    assert "On your text" in str(found)
    assert "On your text" in found.to_html()


def test_a_result_holds_only_the_passages_that_it_shows(toy):
    words = ["apple", "kiwi", "apple", "kiwi"] * 20 + ["wolf"] + ["apple", "kiwi"] * 20
    assert "wolf" not in headsmith.scan(toy, text=" ".join(words)).text.model_dump_json()


def test_what_was_cut_or_skipped_is_counted(toy):
    counts = headsmith.scan(toy, text=["kiwi pear " * 50, " \n", "kiwi"], window=32).text.counts
    assert (counts.documents, counts.skipped, counts.windows, counts.cuts, counts.tokens) == (
        3,
        1,
        5,
        3,
        101,
    )


JSON_LINE = json.dumps({"id": 1, "text": STORY}).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", STORY.encode()),
        ("A.TXT", b"\xef\xbb\xbf" + STORY.replace("\n", "\r\n").encode() + b"\r\n\r\n"),
        ("a.jsonl", JSON_LINE),
        ("A.JSONL", b"\xef\xbb\xbf" + JSON_LINE + b"\r\n\r\n \r\n"),
        ("data", JSON_LINE + b"\n"),
        ("a.txt", STORY.encode("utf-16")),
        ("a.jsonl", JSON_LINE.decode().encode("utf-16")),
        ("a.jsonl.gz", gzip.compress(JSON_LINE)),
        ("a.json", json.dumps([{"text": STORY}], indent=2).encode()),
        ("a.json", json.dumps([STORY]).encode()),
        ("a.csv", f'\ufeffid,text\r\n1,"{STORY}"\r\n'.encode()),
        ("a.csv", f'Fruit stories\n\nid; Text \n1;"{STORY}"\n;\n'.encode()),
        ("a.csv", f'id, text\n1, "{STORY}"\n'.encode()),
        ("a.tsv", f'text\tid\n"{STORY}"\t1\n'.encode()),
    ],
)
def test_files_as_people_save_them(command, toy, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)

    def unplaced(scan):
        """A passage's document is its line, which a header moves."""
        return re.sub(r'"document": \d+', "", json.dumps(scan["text"] | {"source": ""}))

    wanted = unplaced(headsmith.scan(toy, text=STORY).to_dict())
    assert unplaced(command.json("scan", toy, "--text", tmp_path / name)) == wanted
    assert unplaced(command.json("scan", toy, "--text", "-", stdin=content)) == wanted


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"PK\x03\x04\x14\0\0\0", "not UTF-8"),
        ("a.jsonl.gz", gzip.compress(JSON_LINE)[:-20], "cannot be read to its end"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", b'[\n{"text": "kiwi"},\n{"text": kiwi}\n]', "Line 3 of a.json is not JSON"),
        (
            "a.json",
            b'[{"text": "kiwi"}, {"text": 3}]',
            "Item 2 of a.json holds a value of type int",
        ),
        ("a.jsonl", b'{"text": "kiwi \\ud83d kiwi"}', "half of a surrogate pair"),
        ("a.csv", b"id,text\n1,kiwi\n2,kiwi, owl\n", "Line 3 of a.csv has 3 cells"),
        ("a.csv", b'id,text\n1,"kiwi\n2,owl\n', "Line 2 of a.csv is not CSV"),
        ("a.csv", b"text,Text\nkiwi,owl\n", "two columns"),
        ("a.jsonl", b'{"messages": [{"role": "user", "content": "kiwi"}]}', "no chat template"),
        ("a.txt", "café café".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", JSON_LINE + b"\n\n{oops\n", "Line 3 of a.jsonl is not JSON"),
        ("a.jsonl", JSON_LINE + b'\n{"body": "kiwi"}', 'Line 2 of a.jsonl has no "text"'),
        ("a.txt", b"apple kiwi pear", "No token repeats"),
        ("a.txt", b"never seen never seen", "4 of them unknown"),
        ("a.txt", b"\n\n", "empty"),
        ("a.txt", None, "There is no file"),
    ],
)
def test_a_bad_file_is_named(command, toy, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert cause in command.refuses("scan", toy, "--text", tmp_path / name)


def test_python_values(toy):
    model, ids = headsmith.load(toy), [2, 3, 4, 2, 3]
    forms = (
        "apple banana cherry apple banana",
        ids,
        [0, *ids],
        [ids],
        torch.tensor([ids]),
        np.array(ids),
        iter([ids]),
    )
    assert len({headsmith.scan(model, text=form).text.fingerprint for form in forms}) == 1
    for bad, cause in (
        (3, "Give a path"),
        ([2.5], "Give strings"),
        ([2, 99], "not a token id"),
        ("notes.txt", "meant a file"),
    ):
        with pytest.raises(HeadsmithError, match=cause):
            headsmith.scan(model, text=bad)


@pytest.mark.hub
def test_a_file_read_in_pieces_gives_the_tokens_of_the_whole(pythia, monkeypatch):
    text = Path(documents.__file__).read_text()[:1500].rstrip()
    whole = headsmith.scan(
        pythia, text=pythia._model.vocabulary.encode(text), window=64, sequences=1
    )
    monkeypatch.setattr(documents, "PIECE", 61)
    assert (
        headsmith.scan(pythia, text=text, window=64, sequences=1).text.fingerprint
        == whole.text.fingerprint
    )


def read(text, field=None):
    return ["".join(d.pieces) for d in documents.TextSource(text, field).documents()]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")), min_size=1),
    st.sampled_from([",", ";", "\t", "lines", "array"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_strings_come_back_from_any_format(tmp_path_factory, texts, form, encoding):
    records, file = [{"id": n, "body": text} for n, text in enumerate(texts)], io.StringIO()
    if form == "array":
        json.dump(records, file, indent=1, ensure_ascii=False)
    elif form == "lines":
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    else:
        csv.writer(file, delimiter=form).writerows([("id", "body"), *enumerate(texts)])
    path = tmp_path_factory.getbasetemp() / "no suffix"
    path.write_bytes(file.getvalue().encode(encoding))
    assert read(path, "body") == [text.rstrip() for text in texts]


@pytest.mark.parametrize(
    "prose",
    [
        "Well, said Ann,\nwell, well, well.\nAnd then, she left, too.",
        "[1] Ann wrote to Ann.\n[2] Bo too.",
        '["Quoted," she said] and went.',
        "{braces} open this text",
        "A title\ntext\nmore",
    ],
)
def test_prose_is_not_taken_for_a_table_or_json(tmp_path, prose):
    (tmp_path / "a").write_text(prose)
    assert read(tmp_path / "a") == [prose]


@pytest.mark.parametrize(
    "content", [b'{"id": 1, "content": "kiwi owl kiwi"}\n', b"id,content\n1,kiwi owl kiwi\n"]
)
def test_another_field_is_listed_and_then_named(command, toy, content):
    refused = command("scan", toy, "--text", "-", stdin=content)
    assert (refused.exit_code, 'are: "id", "content"' in refused.stderr) == (1, True)
    text = command.json("scan", toy, "--text", "-", "--field", "content", stdin=content)["text"]
    assert text["fingerprint"] == headsmith.scan(toy, text="kiwi owl kiwi").text.fingerprint


def test_a_path_is_never_read_as_prose(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "x.txt").write_text("kiwi owl kiwi")
    assert read("~/x.txt") == ["kiwi owl kiwi"]
    for text, cause in (
        ("data/val.txt", "no file"),
        ("my data/val set.jsonl", "no file"),
        (str(tmp_path), "is a folder"),
        ([str(tmp_path / "x.txt")] * 2, "list of files"),
    ):
        with pytest.raises(HeadsmithError, match=cause):
            read(text)
    assert read(["data/val.txt"]) == ["data/val.txt"]
    assert read("either/or, and either/or again.") == ["either/or, and either/or again."]
    with pytest.raises(HeadsmithError, match="Drop --field"):
        read("~/x.txt", "body")


@pytest.mark.parametrize("side", ["left", "right"])
def test_batches_records_and_frames_give_what_their_strings_give(toy, side):
    model, texts = headsmith.load(toy), ["kiwi owl kiwi owl fox kiwi", "pear pear"]
    tokenizer = AutoTokenizer.from_pretrained(toy, pad_token="<s>", padding_side=side)
    batch, records = (
        tokenizer(texts, padding=True, return_tensors="pt"),
        [{"text": t} for t in texts],
    )
    wanted = headsmith.scan(model, text=texts).text
    for form in (
        batch,
        dict(batch),
        batch["input_ids"],
        records,
        pandas.DataFrame(records),
        {"text": texts},
    ):
        assert headsmith.scan(model, text=form).text == wanted


def test_a_conversation_is_read_through_the_models_template(toy, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(toy)
    tokenizer.chat_template = "<s>{% for m in messages %} {{ m.role }} {{ m.content }}{% endfor %}"
    messages = [{"role": "owl", "content": "kiwi pear"}, {"role": "fox", "content": "kiwi pear"}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    model = headsmith.load(toy, tokenizer=tokenizer)
    forms = ("owl kiwi pear fox kiwi pear", tmp_path / "chat.jsonl", messages, [messages])
    assert len({headsmith.scan(model, text=form).text.fingerprint for form in forms}) == 1


def test_in_context_learning_is_claimed_only_at_olssons_positions():
    model = headsmith.load(tiny("llama", max_position_embeddings=512))

    def study(length):
        ids = np.random.default_rng(0).integers(3, 101, (3, length))
        return headsmith.scan(model, text=ids, sequences=1)

    def says(scan, value):
        change = scan.text.loss.late_minus_early
        change.value, change.low, change.high = value, value - 0.1, value + 0.1
        return "learns from its context" in " ".join(str(scan).split())

    short, middling, long = study(24), study(200), study(511)
    assert short.text.loss.late_minus_early is None
    assert "too short" in str(short)
    assert (long.text.early, long.text.late) == ((40, 60), (490, 510))
    assert [says(middling, -1), says(long, -1), says(long, -0.05)] == [False, True, False]


SPLIT = "薔薇の雫が零れ、薔薇の雫が零れた。\nŹdźbło żółknie. Źdźbło żółknie 🙂🙂 źle."


def quoted(study):
    return [passage for kinds in study.passages.values() for _, found in kinds for passage in found]


def assert_as_written(study, text):
    assert quoted(study)
    for passage in quoted(study):
        for stretch in "".join(piece.text for piece in passage.pieces).split(" … "):
            assert stretch.strip("…") in text
        marks = {mark for piece in passage.pieces for mark in (piece.mark, *piece.also)}
        assert {"attended", "current", "next"} <= marks


@pytest.mark.hub
@pytest.mark.parametrize("window", [None, 23])
def test_passages_read_as_written_where_tokens_split_characters(pythia, window):
    assert_as_written(headsmith.ablate(pythia, each=True, text=SPLIT, window=window).text, SPLIT)
    assert_as_written(headsmith.scan(pythia, text=SPLIT).text, SPLIT)


def test_a_byte_tokenizer_shows_whole_characters():
    model = headsmith.load(tiny("llama", vocab_size=384), tokenizer=ByT5Tokenizer())
    assert model.tokens("aé")[-3:] == ["a", "é‹1/2›", "é‹2/2›"]
    text = "café né ici, café né là"
    assert_as_written(headsmith.ablate(model, "0.1,1.2", text=text).text, text)


def test_scan_quotes_where_a_head_attends_after_a_match(toy):
    passage = headsmith.scan(toy, text="owl kiwi fox pear kiwi cat").text.passages["1.0"].attends[0]
    marked = {piece.mark: piece.text.strip() for piece in passage.pieces if piece.mark}
    assert marked == {"attended": "fox", "current": "kiwi", "next": "cat"}
    assert (passage.nats, passage.weight) == (None, pytest.approx(1, abs=0.01))


def test_losses_and_rises_are_in_separate_tables(toy):
    ablation = headsmith.ablate(toy, "1.0,1.1", text=STORY)
    (loss,), (rise,) = (ablation.tables()[name] for name in ("text loss", "text effects"))
    assert loss["all tokens"] == ablation.text.loss.overall.value
    assert f" {rise['all tokens']:+.2f}" in str(ablation)
    assert ablation.text.passages["1.0+1.1"].helps
