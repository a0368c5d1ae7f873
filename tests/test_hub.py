"""The real Hub client, against a stand-in server."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from stand_in_hub import StandInHub, commit_of
from transformers import AutoModelForCausalLM

ASK = """
import json, headsmith
answers = {}
for name, revision in %r:
    try:
        answers[f"{name}@{revision}"] = headsmith.scan(name, revision=revision).model.commit
    except headsmith.HeadsmithError as error:
        answers[f"{name}@{revision}"] = str(error)
print(json.dumps(answers))
"""
GOOD = [("lab/model", None), ("lab/model", "bare")]
BAD = {
    ("lab/modle", None): "Check the spelling",
    ("lab/gated", None): "is gated",
    ("lab/model", "nope"): "no revision 'nope'",
    ("lab/model", "empty"): "no transformers checkpoint",
    ("./no/such/folder", None): "There is no folder",
}


@pytest.fixture(scope="module")
def answers(toy, tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    bare = shutil.copytree(toy, root / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    empty = shutil.copytree(toy, root / "empty", ignore=shutil.ignore_patterns("model*"))
    hub = StandInHub({"main": Path(toy), "bare": bare, "empty": empty}, root / "home")
    online = hub.python(ASK % [*GOOD, *BAD])
    hub.requests.clear()
    again = hub.python(ASK % GOOD)
    hub.close()
    offline = hub.python(ASK % [("lab/other", None)])
    assert online.stderr == again.stderr == offline.stderr == ""
    return [json.loads(ran.stdout) for ran in (online, again, offline)], hub.requests


@pytest.mark.parametrize(("asked", "cause"), BAD.items())
def test_each_refusal_is_named(answers, asked, cause):
    assert cause in answers[0][0]["{}@{}".format(*asked)]


def test_a_downloaded_model_costs_one_question(answers):
    (_, again, _), requests = answers
    assert again == {"lab/model@None": commit_of("main"), "lab/model@bare": commit_of("bare")}
    asked = [path for path in requests if "lab/model" in path]
    assert asked == ["/api/models/lab/model", "/api/models/lab/model/revision/bare"]


def test_an_unreachable_hub_is_named(answers):
    assert "Check the connection" in answers[0][2]["lab/other@None"]


@pytest.fixture
def hub(toy, tmp_path):
    branches = dict.fromkeys(("main", "step1", "step2", "step3"), Path(toy))
    hub = StandInHub(branches, tmp_path / "home")
    yield hub
    hub.close()


def start(hub, *arguments):
    command = [sys.executable, "-m", "headsmith", *map(str, arguments)]
    # A suite run in a shell's background ignores Ctrl-C, and its children would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, env=hub.environment(), stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, inherited)


def interrupt_download(hub, branch, *arguments):
    hub.stalls = branch
    with start(hub, *arguments) as process:
        try:
            assert hub.stalled.wait(300)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=300)[1]  # the download itself would never end
        finally:
            process.kill()
    hub.stalls = None
    assert process.returncode == 130
    return said.splitlines()[-1]


def test_ctrl_c_stops_a_download_and_the_next_run_completes_it(hub):
    assert interrupt_download(hub, "main", "scan", "lab/model") == "Interrupted."
    hub.python("import headsmith; assert headsmith.scan('lab/model').copy_accuracy == 1")


def test_ctrl_c_stops_a_timelines_download_and_leaves_none_of_it(hub, tmp_path):
    arguments = ["timeline", "lab/model", "--revisions", "step*", "--out", tmp_path / "progress"]
    assert "The same command resumes" in interrupt_download(hub, "step2", *arguments)
    assert not list(tmp_path.rglob("*.safetensors")) + list(tmp_path.rglob("*.incomplete"))


def test_a_hub_that_lists_no_revisions_asks_for_their_names(hub):
    hub.lists_revisions = False
    assert (
        "Name them" in start(hub, "timeline", "lab/model", "--revisions", "step*").communicate()[1]
    )
    hub.python("import headsmith; headsmith.timeline('lab/model', revisions='step3')")


def test_shards_are_downloaded(hub, toy, tmp_path):
    sharded = shutil.copytree(toy, tmp_path / "shards", ignore=shutil.ignore_patterns("model*"))
    AutoModelForCausalLM.from_pretrained(toy).save_pretrained(sharded, max_shard_size="1MB")
    hub.branches["main"] = sharded
    hub.python("import headsmith; assert headsmith.scan('lab/model').copy_accuracy == 1")
    assert sum(file.endswith(".safetensors") for _, file in hub.served) > 1


SCAN = "import headsmith; print(headsmith.scan('lab/model').to_json())"


def test_a_branch_that_moved_is_fetched_again_and_serves_when_the_hub_is_silent(hub, planted):
    hub.python(SCAN)
    pushed = planted(positions="rotary")
    hub.branches["main"], hub.pushes["main"] = Path(pushed.out), "again"
    online = json.loads(hub.python(SCAN).stdout)
    assert online["model"]["fingerprint"] == pushed.fingerprint
    assert online["model"]["commit"] == hub.commit("main") != commit_of("main")
    hub.silent = True
    hub.requests.clear()
    unanswered = hub.python(SCAN)
    assert json.loads(unanswered.stdout) == online
    assert f"cached commit {hub.commit('main')}" in unanswered.stderr
    assert len([path for path in hub.requests if "lab/model" in path]) == 1


def test_a_loaded_model_gives_what_its_id_gives_with_no_tokenizer_in_the_cache(hub):
    hub.python("""
import headsmith, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("lab/model")
given = headsmith.scan(model)
assert given.model.commit and given.model.has_tokenizer and given == headsmith.scan("lab/model")
model.transformer.h[1].attn.c_proj.weight.data[3, 5] += 1
assert headsmith.scan(model).model.commit is None
""")


def test_a_timeline_outlasts_a_busy_hub_and_asks_its_api_once(hub, tmp_path):
    hub.failures = [429, 502]
    hub.python(f"""
import headsmith
out = {str(tmp_path / "out")!r}
timeline = headsmith.timeline("lab/model", revisions="step*", scores_only=True, out=out)
assert [point.status for point in timeline.checkpoints if point.step > 1] == ["ok", "ok"]
""")
    assert [path for path in hub.requests if "/api/models" in path] == [
        "/api/models/lab/model/refs"
    ] * 3


def test_a_graft_keeps_the_chat_template_and_generation_config(hub, planted, tmp_path):
    source = shutil.copytree(planted(vocab=32, context=64, heads=2).out, tmp_path / "chat")
    (source / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (source / "generation_config.json").write_text('{"no_repeat_ngram_size": 1}')
    hub.branches["main"], out = source, tmp_path / "out"
    hub.python(f"import headsmith; headsmith.graft('lab/model', {str(out)!r}, part='shift')")
    assert (out / "chat_template.jinja").read_text() == "{{ messages[0].content }}"
    assert json.loads((out / "generation_config.json").read_text())["no_repeat_ngram_size"] == 1
