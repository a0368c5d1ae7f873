import json
import shutil
from functools import cache

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright
from shrinking import shrunk
from tiny import tiny
from typer.testing import CliRunner

import headsmith
from headsmith.cli.commands import application

APP = application()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Builds each set of options once."""

    @cache
    def build(**options):
        return headsmith.build(tmp_path_factory.mktemp("planted"), **options)

    return build


@pytest.fixture(scope="session")
def toy(planted):
    return planted().out


@pytest.fixture(scope="session")
def toy_finding(toy):
    return headsmith.find(toy)


@pytest.fixture(scope="session")
def pythia():
    return headsmith.load("EleutherAI/pythia-70m")


@pytest.fixture(scope="session")
def pythia_finding(pythia):
    return headsmith.find(pythia)


@pytest.fixture(scope="session")
def gpt2_finding():
    return headsmith.find("openai-community/gpt2")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return headsmith.train(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def trained_finding(trained):
    return headsmith.find(trained.out)


@pytest.fixture(scope="session")
def timeline(trained):
    return headsmith.timeline(trained.out)


@pytest.fixture(scope="session")
def grafted(planted, tmp_path_factory):
    source = planted(vocab=32, context=64, heads=2).out
    return headsmith.graft(source, tmp_path_factory.mktemp("grafted"))


class Command:
    def __call__(self, *args, stdin=None):
        return CliRunner().invoke(APP, list(map(str, args)), input=stdin, catch_exceptions=False)

    def prints(self, *args):
        """What a command prints, with the terminal's line breaks undone."""
        result = self(*args)
        assert result.exit_code == 0, result.stderr
        return " ".join(result.stdout.split())

    def json(self, *args, stdin=None):
        result = self(*args, "--json", stdin=stdin)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail)

    def refuses(self, *args):
        result = self(*args)
        assert (result.exit_code, result.stdout) == (1, "")
        (message,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
        return message


@pytest.fixture(scope="session")
def command():
    return Command()


@pytest.fixture(scope="session")
def rich_finding(planted):
    built = planted(previous="0.0,0.1", induction="1.0,1.1", positions="rotary", decoys="silent")
    return headsmith.find(built.out, text="apple kiwi pear apple kiwi owl fox pear apple kiwi " * 9)


@pytest.fixture(scope="session")
def results(toy, planted, rich_finding, trained, timeline, grafted):
    return {
        "find": rich_finding,
        "absent": headsmith.find(tiny("gpt2")),
        "named": headsmith.find(tiny("bloom"), previous="0.1", induction="2.3"),
        "other": headsmith.find(planted(route="other").out),
        "scan": headsmith.scan(toy, sequences=1, text="kiwi kiwi"),
        "ablate": headsmith.ablate(toy, "1.0,0.0", text="kiwi owl kiwi owl"),
        "each": headsmith.ablate(toy, each=True),
        "trace": headsmith.trace(weights=True),
        "hard": headsmith.trace("a", hard=True),
        "real trace": headsmith.trace("kiwi owl kiwi", model=toy),
        "build": planted(decoys="silent"),
        "own toy": headsmith.trace(toy="two-token", weights=True),
        "built toy": planted(toy="two-token"),
        "toy file": headsmith.toy("translate"),
        "graft": grafted,
        "train": trained,
        "timeline": timeline,
        "compare": headsmith.compare(toy, planted(noise=0.5).out, rich_finding, tiny("mamba")),
        "unread": headsmith.find(shrunk("doge"), previous="0.1", induction="2.3", sequences=4),
    }


TOYS = ["own toy", "built toy", "toy file"]
MODELS = ["find", "absent", "named", "other", "scan", "ablate", "each", "real trace", "unread"]


@pytest.fixture(
    params=[*MODELS, "trace", "hard", "build", "graft", "train", "timeline", "compare", *TOYS]
)
def any_result(request, results):
    return results[request.param]


QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. Any console error or request fails the test."""
    faults, contexts = [], []

    def open_page(result, **options):
        path = tmp_path / f"{len(contexts)}.html"
        headsmith.report(result, html=path)
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        own = (path.as_uri(), "data:", "blob:")
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
