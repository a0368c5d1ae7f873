"""The real Hub client, against a stand-in server."""

import json
import shutil
from pathlib import Path

import pytest
from stand_in_hub import StandInHub, commit_of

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


def test_a_downloaded_model_makes_no_request(answers):
    (_, again, _), requests = answers
    assert again == {"lab/model@None": commit_of("main"), "lab/model@bare": commit_of("bare")}
    assert [path for path in requests if "lab/model" in path] == []


def test_an_unreachable_hub_is_named(answers):
    assert "Check the connection" in answers[0][2]["lab/other@None"]
