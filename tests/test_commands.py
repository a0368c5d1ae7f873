"""What all commands share: options, mistakes, outputs and interruption."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import headsmith
from headsmith import HeadsmithError
from headsmith.cli import commands
from headsmith.cli.options import COMMANDS, SHARED

ROOT = Path(__file__).parents[1]
MANUAL = [
    path.read_text("utf-8").replace("\\\n", "")
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
]
SHOWN = {
    *(
        line
        for page in MANUAL
        for line in re.findall(r"^headsmith (.*)", page, re.M)
        if line.split()[0] in dir(headsmith)
    ),
    *(f"{name} {command.example}" for name, command in COMMANDS.items()),
}


@pytest.mark.parametrize("line", sorted(SHOWN))
def test_every_command_in_the_manual_and_the_help_is_a_valid_call(command, monkeypatch, line):
    calls = []
    monkeypatch.setattr(commands, "run", lambda *call: calls.append(call))
    command.prints(*shlex.split(line.partition(" > ")[0], comments=True))
    ((name, options),) = calls
    del options["json"]
    inspect.signature(getattr(headsmith, name)).bind(**options)


def test_a_shared_option_has_one_type_and_default_in_python():
    seen = {}
    for name, command in COMMANDS.items():
        parameters = inspect.signature(getattr(headsmith, name)).parameters
        assert set(command.own) <= set(parameters)
        for options in list(SHARED.values())[1:]:
            for option in options.keys() & parameters.keys() - command.own.keys():
                declared = parameters[option].annotation, parameters[option].default
                assert seen.setdefault(option, declared) == declared
    assert {"seed", "text", "device", "force"} <= set(seen)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_shows_no_value_for_a_flag(command, name):
    shown = command.prints(*name.split(), "--help")
    assert "--help -h Show this" in shown
    assert "<bool>" not in shown


def test_nothing_is_overwritten_and_that_is_checked_first(command, tmp_path):
    path = tmp_path / "result.json"
    path.write_text("mine")
    assert "--force" in command.refuses("find", "no/such/model", "--save", path)
    assert "folder" in command.refuses("find", "no/such/model", "--save", path, "--force")
    assert "Cannot write" in command.refuses("trace", "--save", path / "below")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("result.json", "mine")]
    command.prints("trace", "--save", path, "--force")
    assert headsmith.read(path).prediction == "apple"


def test_an_interrupted_run_leaves_no_file(command, toy, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("pathlib.Path.replace", interrupt)
    result = command("scan", toy, "--save", tmp_path / "scan.json")
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (130, "Interrupted.")
    assert "\r" not in result.stderr
    assert list(tmp_path.iterdir()) == []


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


def test_force_never_replaces_what_a_command_reads(command, toy, toy_finding, tmp_path):
    model, text = shutil.copytree(toy, tmp_path / "model"), tmp_path / "text.txt"
    text.write_text("kiwi owl kiwi owl")
    found = toy_finding.save(tmp_path / "found.json")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments in (
        ["scan", model, "--text", text, "--save", text],
        ["trace", "kiwi kiwi", "--model", model, "--circuit", found, "--save", found],
        ["graft", model, "--out", tmp_path / "out", "--prose", text, "--html", text],
        ["report", found, "--html", found],
    ):
        assert "this command reads" in command.refuses(*arguments, "--force")
    assert "of the model" in command.refuses(
        "find", model, "--save", model / "config.json", "--force"
    )
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_outputs_that_would_collide_are_refused_before_the_work(command, tmp_path):
    out = tmp_path / "out"
    assert "--out needs" in command.refuses("train", "--out", out, "--save", out)
    assert "of the model" in command.refuses("build", "--out", out, "--save", out / "config.json")
    assert "is a folder" in command.refuses("trace", "--save", f"{out}/")
    assert list(tmp_path.iterdir()) == []
    command.prints("build", "--out", out, "--save", out / "truth.json")
    assert headsmith.read(out / "truth.json").circuit.verdict == "present"


def test_another_tokenizers_files_are_not_left_beside_a_new_checkpoint(command, tmp_path):
    (tmp_path / "special_tokens_map.json").write_text('{"bos_token": "apple"}')
    assert "special_tokens_map.json" in command.refuses("build", "--out", tmp_path, "--force")


def test_a_result_names_its_folder_as_it_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built = headsmith.build("new/planted")
    assert (built.out, headsmith.scan(built.out).copy_accuracy) == (str(Path("new/planted")), 1)


@pytest.mark.parametrize("options", [{"sequences": "8"}, {"length": 2.5}, {"seed": None}])
def test_a_count_of_the_wrong_type_is_named(toy, options):
    with pytest.raises(HeadsmithError, match=f"--{min(options)} is .* whole number"):
        headsmith.scan(toy, **options)


def test_numpy_numbers_are_numbers(toy):
    assert headsmith.scan(toy, seed=np.int64(3)).to_dict() == headsmith.scan(toy, seed=3).to_dict()


def test_no_line_of_a_table_ends_in_spaces(command, toy, toy_finding):
    assert " \n" not in command("scan", toy).stdout + str(toy_finding)


def test_force_never_replaces_a_models_file_by_any_road(command, toy, tmp_path):
    checkpoint = shutil.copytree(toy, tmp_path / "run" / "checkpoint-4")
    config, link, blob = checkpoint / "config.json", tmp_path / "link.json", tmp_path / "blob"
    link.symlink_to(config)
    (checkpoint / "tokenizer.json").replace(blob)
    (checkpoint / "tokenizer.json").symlink_to(blob)
    before = config.read_bytes(), blob.read_bytes()
    for arguments in (
        ["timeline", tmp_path / "run", "--save", config],
        ["scan", checkpoint, "--save", link],
        ["trace", "--html", link],
        ["timeline", tmp_path / "run", "--save", blob],
    ):
        assert "of the model" in command.refuses(*arguments, "--force")
    assert (config.read_bytes(), blob.read_bytes()) == before
    for _ in range(2):
        command.prints("trace", "--save", tmp_path / "config.json", "--force")


def test_a_graft_is_not_given_another_models_tokenizer(command, toy, tmp_path):
    bare = shutil.copytree(toy, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    out = shutil.copytree(toy, tmp_path / "out")
    assert "tokenizer.json of another" in command.refuses("graft", bare, "--out", out, "--force")
    (out / "chat_template.jinja").write_text("another model's")
    assert "chat_template.jinja" in command.refuses("graft", toy, "--out", out, "--force")
