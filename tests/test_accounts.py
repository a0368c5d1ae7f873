"""What results say, in the terminal, on the page and as tables: no browser needed."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
import reference
from tiny import tiny

import headsmith
from headsmith.views.accounts import document_of
from headsmith.views.document import Table


def test_a_saved_result_gives_the_same_page_and_figures_and_tables(any_result, tmp_path):
    result = headsmith.read(any_result.save(tmp_path / "result.json"))
    assert result.to_html() == any_result.to_html()
    assert all(figure.data for figure in result.figures().values())
    assert any(len(pandas.DataFrame(records)) for records in result.tables().values())
    json.dumps(result.tables(), allow_nan=False)
    assert result._repr_html_().startswith("<iframe")


def test_report_needs_no_torch(rich_finding, tmp_path):
    saved = rich_finding.save(tmp_path / "find.json")
    code = "import sys; sys.modules['torch'] = None; from headsmith.cli import main; main()"
    subprocess.run(
        [sys.executable, "-c", code, "report", saved, "--html", tmp_path / "page.html"], check=True
    )
    assert (tmp_path / "page.html").read_text() == rich_finding.to_html()


def test_the_terminal_fits_a_screen_and_says_nothing_that_the_page_does_not(any_result):
    printed = str(any_result)
    assert len(printed.splitlines()) <= 48 or any_result.kind in ("trace", "toy")
    page = html.unescape(re.sub("<script.*?</script>", "", any_result.to_html(), flags=re.S))
    assert set(re.findall(r"\d\.\d\d\b", printed)) <= set(re.findall(r"\d\.\d\d\b", page))
    for table in document_of(any_result).every(Table):
        assert set(table.brief_columns) <= set(table.columns)


@pytest.mark.parametrize(
    ("kind", "terms"),
    [
        ("find", ["direct effect", "restores alone", "kept", "OV eigenvalue positivity", "copy"]),
        ("graft", ["wiped"]),
        ("timeline", ["shift", "match", "copy"]),
    ],
)
def test_the_page_explains_its_terms_once(results, kind, terms):
    lists = "".join(re.findall('<dl class="terms">.*?</dl>', results[kind].to_html()))
    assert [lists.count(f"<dt>{term}</dt>") for term in terms] == [1] * len(terms)


def test_every_matrix_has_the_hand_built_ones_scale_and_weak_heads_add_up(planted):
    built = planted(previous="0.0", induction="1.0,1.1,1.2", split="weak")
    cells = {name: figure.data[0] for name, figure in headsmith.find(built.out).figures().items()}
    copies = {name[6:]: drawn for name, drawn in cells.items() if name.startswith("copy: ")}
    assert {(drawn.zmin, drawn.zmax) for drawn in copies.values()} == {(0, 1)}
    diagonal = {name: np.diagonal(drawn.z).mean() for name, drawn in copies.items()}
    assert diagonal["1.0"] < 0.4 < 0.98 < diagonal["all"] <= diagonal["hand-built"]
    assert all(drawn.colorbar.title.text for drawn in cells.values() if drawn.type == "heatmap")


def test_an_excerpt_is_a_seeded_sample_of_the_matrix():
    model = tiny("llama", vocab_size=300)
    first, again, other = (
        headsmith.find(model, previous="0.1", induction="2.3", seed=seed) for seed in (0, 0, 1)
    )
    likeness = first.likeness
    assert likeness.excerpt_ids == again.likeness.excerpt_ids != other.likeness.excerpt_ids
    rows = [likeness.token_ids.index(token) for token in likeness.excerpt_ids]
    assert np.mean(rows) == pytest.approx(likeness.tokens / 2, rel=0.2)
    whole = first.matrices.match["0.1>2.3"]
    assert likeness.token_labels == [whole.rows[row] for row in rows]
    wanted = whole.values[np.ix_(rows, rows)]
    np.testing.assert_allclose(
        likeness.matches["0.1>2.3"].excerpt, wanted, atol=abs(wanted).max() / 1e3
    )


def test_the_diagram_has_one_scale_for_every_input(toy_finding):
    lines = [line for line in toy_finding.figures()["circuit"].data if line.name != "direct effect"]
    assert {line.name for line in lines} == {"query", "key", "value"}
    for line in lines:
        assert line.line.width == pytest.approx(10 * min(1, float(line.text.split()[-1])), abs=0.06)


def test_with_no_circuit_only_the_heads_that_the_verdict_names_are_drawn(results):
    for kind in ("absent", "other"):
        figures = results[kind].figures()
        assert not [name for name in figures if re.match("shift|match|copy|blocks", name)]
        maps = [figure.data[0] for figure in figures.values() if figure.data[0].type == "heatmap"]
        assert maps and all(any(map(any, drawn.z)) for drawn in maps)
    named = set(re.findall(r"(\d\.\d) looks", results["other"].circuit.reason))
    assert {name[11:] for name in figures if name.startswith("attention: ")} == named != set()


@pytest.mark.parametrize("length", [None, 40])
def test_every_head_has_its_pattern(length):
    model = tiny("gpt2", "eager", max_position_embeddings=128)
    scan = headsmith.scan(model, length=length)
    ids = [int(label[1:]) for label in scan.example.tokens]
    assert len(ids) <= 64
    wanted = reference.patterns(model, [ids])[:, 0]
    assert list(scan.example.patterns) == list(scan.heads)
    for head, rows in scan.example.patterns.items():
        for row, kept in zip(wanted[reference.place(head)], rows, strict=True):
            assert [row[key] for key, _ in kept] == pytest.approx([w for _, w in kept], abs=6e-4)
            assert kept[0][1] == pytest.approx(row.max(), abs=6e-4)
    assert scan.to_html().count('class="attention"') == len(scan.heads)


def test_a_trace_shows_the_suppressing_heads(planted):
    built = planted(decoys="suppressor")
    trace, (head,) = headsmith.trace("kiwi owl kiwi", model=built.out), built.circuit.decoys
    assert trace.heads[head].role == "suppressing"
    assert trace.without["suppressing"].probabilities["owl"] > trace.probabilities["owl"]


CALLS = {
    "find": ["find", "my toy", "--text", "data/it's.txt", "--window", 32, "--previous", "0.0"],
    "scan": ["scan", "my toy", "--text", "data/a.jsonl", "--field", "body", "--seed", 3],
    "ablate": ["ablate", "my toy", "1.0", "0.0", "--scale", -0.5, "--prompts", "data/a.jsonl"],
    "each": ["ablate", "my toy", "--each", "--circuit", "data/found.json", "--method", "zero"],
    "stock": ["trace", "--weights"],
    "trace": ["trace", "--gains", "3.14159265,2,4", "--no-bos", "--", "-a it's \x1b[m -a"],
    "toy": ["trace", "--toy", "translate", "--hard", "cat runs chat"],
    "own": ["build", "--out", "made", "--toy", "suppress", "--context", 32],
    "kind": ["scan", "my toy", "--tokens", "data/it's.txt"],
    "hard": ["trace", "b a b", "--hard", "--vocab", "c,b,a"],
    "commas": ["trace", "a, b a,", "--vocab", "c\\ b a\\, \\,"],
    "real": ["trace", "kiwi\nowl 'x'\\\tkiwi", "--model", "my toy", "--circuit", "data/found.json"],
    "heads": ["trace", "kiwi owl kiwi", "--model", "my toy", "--heads", "1.0,0.1"],
    "build": ["build", "--out", "made", "--vocab", 20, "--decoys", "silent", "--context", 32],
    "graft": ["graft", "my toy", "--out", "made", "--part", "shift", "--prose", "data/it's.txt"],
    "train": ["train", "--out", "made", "--steps", 4, "--every", 2, "--seed", 1],
    "timeline": ["timeline", "run", "--revisions", "checkpoint-*00", "--scores-only"],
}


@pytest.fixture(scope="module")
def workplace(toy, toy_finding, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workplace")
    (folder / "my toy").symlink_to(toy)
    (folder / "run").symlink_to(trained.out)
    toy_finding.save(folder / "data" / "found.json")
    (folder / "data" / "it's.txt").write_text("kiwi owl fox pear cat " * 100)
    record = {"body": "kiwi owl kiwi owl", "prompt": "fox cat fox", "answer": " cat"}
    (folder / "data" / "a.jsonl").write_text(f"{json.dumps(record)}\n" * 3)
    return folder


@pytest.mark.parametrize("call", CALLS)
def test_the_command_on_the_page_gives_the_same_result(command, workplace, monkeypatch, call):
    monkeypatch.chdir(workplace)

    def run(name, *arguments):
        shutil.rmtree("made", ignore_errors=True)
        command.prints(name, "--save", "result.json", "--html", "page.html", "--force", *arguments)
        return json.loads(Path("result.json").read_text("utf-8"))

    first = run(*CALLS[call])
    (line,) = re.findall("<pre><code>(.*?)</code>", Path("page.html").read_text("utf-8"))
    script = f"headsmith() {{ printf '%s\\0' \"$@\"; }}; {html.unescape(line)}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert run(*words.decode().split("\0")[:-1]) == first


def test_data_given_in_python_is_not_passed_off_as_a_file(results):
    assert results["scan"].inputs == {"text": None}
    assert "--text TEXT_FILE" in results["scan"].to_html()
