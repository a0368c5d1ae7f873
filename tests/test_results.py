"""Saving, reading, and the agreement between the command line and Python."""

import inspect
import json

import pytest

import headsmith
from headsmith import HeadsmithError
from headsmith.cli.commands import app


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
        assert json.loads(path.read_text(), parse_constant=pytest.fail)["format"] == 1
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


@pytest.mark.parametrize("registered", app.registered_commands, ids=lambda c: c.callback.__name__)
def test_python_has_each_commands_options_and_defaults(registered):
    options = inspect.signature(registered.callback).parameters
    python = inspect.signature(getattr(headsmith, registered.callback.__name__)).parameters
    assert set(options) - {"json"} == set(python) - {"tokenizer"}
    for name in set(options) - {"json"}:
        assert str(options[name].default or "") == str(python[name].default or "")


def test_nothing_is_overwritten_and_that_is_checked_first(command, tmp_path):
    path = tmp_path / "result.json"
    path.write_text("mine")
    assert "--force" in command.refuses("find", "no/such/model", "--save", path)
    assert "folder" in command.refuses("find", "no/such/model", "--save", path, "--force")
    assert "Cannot write" in command.refuses("trace", "--save", path / "below")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("result.json", "mine")]
    command.prints("trace", "--save", path, "--force")
    assert headsmith.read(path).prediction == "apple"


def test_a_result_that_disagrees_with_itself_is_named(command, toy_finding, tmp_path):
    (tmp_path / "x.json").write_text(json.dumps(toy_finding.to_dict() | {"evidence": {}}))
    assert "is damaged" in command.refuses("report", tmp_path / "x.json")


def test_an_interrupted_run_leaves_no_file(command, toy, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("pathlib.Path.replace", interrupt)
    result = command("scan", toy, "--save", tmp_path / "scan.json")
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (130, "Interrupted.")
    assert "\r" not in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not JSON"),
        ("[1]", "not a headsmith result"),
        ('{"format": 2, "kind": "find"}', "Upgrade"),
        ('{"format": 1, "kind": "scan"}', "damaged at versions"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, cause):
    (tmp_path / "x.json").write_text(content)
    with pytest.raises(HeadsmithError, match=cause):
        headsmith.read(tmp_path / "x.json")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ablate"], "--each"),
        (["ablate", "1.4"], "from 0.0 to 1.3"),
        (["ablate", "1.0", "--method", "noise"], "mean, resample, zero"),
        (["scan", "--length", "100"], "context is 128"),
        (["scan", "--device", "tpu"], "must be cpu"),
        (["scan", "--device", "cuda:99"], "Use --device cpu"),
        (["scan", "--dtype", "int8"], "float32"),
        (["scan", "--revision", "main"], "local folder"),
        (["find", "--previous", "0.0", "--induction", "0.0"], "one role"),
    ],
)
def test_mistakes_are_named(command, toy, arguments, cause):
    assert cause in command.refuses(arguments[0], toy, *arguments[1:])
