"""Saving and reading results."""

import json
import zipfile
from pathlib import Path

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headsmith
from headsmith import HeadsmithError
from headsmith.results.reading import KINDS


def test_every_result_saves_and_loads_whole(toy, toy_finding, planted, tmp_path):
    results = [
        headsmith.trace(),
        headsmith.scan(toy, sequences=1),
        headsmith.ablate(toy, "1.0"),
        toy_finding,
        planted(),
    ]
    for result in results:
        path = result.save(tmp_path / f"{result.kind}.json")
        assert json.loads(path.read_text(), parse_constant=pytest.fail)["format"] == 2
        assert headsmith.read(path) == result
        assert str(headsmith.read(path)) == str(result)
    with pytest.raises(HeadsmithError, match="excerpts"):
        _ = headsmith.read(tmp_path / "find.json").matrices


def test_the_documented_fields(command, toy):
    found = command.json("find", toy, "--seed", 2)
    assert found["kind"] == "find"
    assert found["heads"]["1.0"]["induction"] > 0.99 <= found["copy_accuracy"]
    assert {"from": "0.0", "to": "1.0", "input": "key"}.items() <= found["circuit"]["edges"][
        0
    ].items()
    assert (found["likeness"]["match"], found["likeness"]["copy"]) == ({"0.0>1.0": 1}, {"1.0": 1})
    assert found["probes"]["seed"] == 2
    assert {"torch", "transformers", "headsmith"} <= set(found["versions"])
    assert found == headsmith.find(toy, seed=2).to_dict()
    assert list(command.json("ablate", toy, "1.1", "1.0")["effects"]) == ["1.0+1.1"]


def test_a_result_that_disagrees_with_itself_is_named(command, toy_finding, tmp_path):
    (tmp_path / "x.json").write_text(json.dumps(toy_finding.to_dict() | {"evidence": {}}))
    assert "is damaged" in command.refuses("report", tmp_path / "x.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
        ("[1]", "not a headsmith result"),
        ('{"format": 3, "kind": "find"}', "Upgrade"),
        ('{"format": 1, "kind": "scan"}', "damaged at versions"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, cause):
    (tmp_path / "x.json").write_text(content)
    with pytest.raises(HeadsmithError, match=cause):
        headsmith.read(tmp_path / "x.json")


def places(value, path=()):
    """Every field, but of a list or a table of heads only the first entries."""
    yield path
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else list(range(len(value)))[:1]
        for key in keys[:1] if "0.0" in keys else keys:
            yield from places(value[key], (*path, key))


@pytest.fixture(scope="module")
def documents(toy, toy_finding, planted, trained, timeline, grafted):
    text = "kiwi owl fox kiwi owl fox"
    results = [toy_finding, planted(), trained, timeline, grafted, headsmith.trace(weights=True)]
    results += [headsmith.trace(text, model=toy), headsmith.ablate(toy, each=True, text=text)]
    results.append(headsmith.compare(toy_finding, toy_finding))
    return [(result.to_json(), list(places(result.to_dict()))[1:]) for result in results]


EDITS = [None, [], {}, "", "x", "\ud800", 0, -1, 10**9, 1e308, [[]], ["x"], [0], "drop"]


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_a_hand_edited_result_is_drawn_or_refused(documents, tmp_path_factory, random):
    text, paths = random.choice(documents)
    holder = document = json.loads(text)
    *way, key = random.choice(paths)
    for step in way:
        holder = holder[step]
    holder[key] = random.choice(EDITS)
    if holder[key] == "drop":
        del holder[key]
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(json.dumps(document))
    try:
        headsmith.report(path, html=path.with_suffix(".html"), force=True)
    except HeadsmithError as error:
        assert str(path) in str(error)
    else:
        assert path.with_suffix(".html").read_text().endswith("</html>")


def within(old, new):
    """Whether every value of `old` is still there."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_results_saved_by_the_first_release_open_whole(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    results = {path: headsmith.report(path) for path in tmp_path.glob("*.json")}
    assert {result.kind for result in results.values()} == set(KINDS) - {"toy", "compare"}
    for path, result in results.items():
        old = json.loads(path.read_text("utf-8").replace('"format":1', '"format":2'))
        assert within(old, result.to_dict())
        assert headsmith.read(result.save(path, force=True)) == result
        assert ("saved in format 1" in str(result)) == (result.kind in ("find", "timeline"))
        assert result.to_html().endswith("</html>")
    assert "mean over the probes" in str(results[tmp_path / "model_trace.json"])


def test_a_program_written_for_the_first_release_still_runs(toy, trained, tmp_path):
    """Every call that its manual and its notebook show, and one of each other function."""
    assert headsmith.trace("banana apple cherry banana", gains=(3, 2, 1)).prediction == "banana"
    model = headsmith.load(toy)
    assert model.pattern("kiwi owl fox kiwi", "1.0")[-1].argmax() == 2
    assert model.tokens("kiwi owl") == ["<s>", "kiwi", "owl"]
    assert model.weights("1.0").W_Q.ndim == 2
    found = headsmith.find(model, seed=1)
    assert found.circuit.induction_heads == ["1.0"]
    match = found.matrices.match["0.0>1.0"]
    assert pandas.DataFrame(match.values, match.rows, match.columns).iloc[:6, :6].shape == (6, 6)
    assert found.figures()["circuit"].data and found.figures()["copy: all"].data
    edges = pandas.DataFrame(found.tables()["edges"])
    assert edges[edges.input == "key"].nlargest(5, "effect")["from"].iloc[0] == "0.0"
    assert headsmith.read(found.save(tmp_path / "found.json")).to_dict() == found.to_dict()
    assert headsmith.trace("kiwi owl kiwi", model=model, circuit=found).prediction == "owl"
    assert headsmith.scan(model, text="kiwi owl kiwi").heads["1.0"].induction > 0.9
    assert headsmith.ablate(model, ["1.0"], each=True, method="resample").effects["1.0"] > 1
    assert headsmith.graft(model, tmp_path / "out", part="shift").shift["0.0"] > 0.9
    assert headsmith.timeline(trained.out, refine=True, scores_only=True).transition
