"""The page, in a real browser."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import tiny

import headsmith

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]
AWKWARD = [
    "<s>",
    "</script>",
    "<b>",
    "[red]",
    "\n",
    " the",
    "🙂",
    "來",
    "<img src=x>",
    "$a$",
    "%{x}",
]
LEGIBLE = [
    "<s>",
    "</script>",
    "<b>",
    "[red]",
    "↵",
    "␣the",
    "🙂",
    "來",
    "<img src=x>",
    "$a$",
    "%{x}",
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


def drawn(figure):
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".main-svg").first).to_be_visible()
    return figure


def named(page, name):
    return drawn(page.locator(f'figure[data-name="{name}"]:visible'))


@pytest.fixture(scope="module")
def rich_finding(planted):
    built = planted(previous="0.0,0.1", induction="1.0,1.1", positions="rotary", decoys="silent")
    return headsmith.find(built.out, text="apple kiwi pear apple kiwi owl fox pear apple kiwi " * 9)


@pytest.fixture(scope="module")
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
        "graft": grafted,
        "train": trained,
        "timeline": timeline,
    }


KINDS = [
    "find",
    "absent",
    "named",
    "other",
    "scan",
    "ablate",
    "each",
    "trace",
    "hard",
    "real trace",
    "build",
    "graft",
    "train",
    "timeline",
]


@pytest.mark.parametrize("kind", KINDS)
def test_every_figure_draws_under_every_choice_at_phone_width(show, results, kind):
    page = show(results[kind], viewport={"width": 375, "height": 20000})
    for control in page.locator(".choice > label > :is(select, input)").all():
        options = control.locator("xpath=../..").locator("> .option").all()
        for index in sorted({0, 1, len(options) - 1} & set(range(len(options)))):
            control.evaluate(
                "(c, n) => { c.value = n; c.dispatchEvent(new Event('input')); }", index
            )
            expect(options[index]).to_be_visible()
    figures = page.locator("figure:visible").all()
    assert figures
    for figure in figures:
        drawn(figure)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_result_gives_the_same_page_and_figures_and_tables(results, tmp_path, kind):
    result = headsmith.read(results[kind].save(tmp_path / "result.json"))
    assert result.to_html() == results[kind].to_html()
    assert all(figure.data for figure in result.figures().values())
    assert any(len(pandas.DataFrame(records)) for records in result.tables().values())
    assert result._repr_html_().startswith("<iframe")


def test_report_needs_no_torch(rich_finding, tmp_path):
    saved = rich_finding.save(tmp_path / "find.json")
    code = "import sys; sys.modules['torch'] = None; from headsmith.cli import main; main()"
    subprocess.run(
        [sys.executable, "-c", code, "report", saved, "--html", tmp_path / "page.html"], check=True
    )
    assert (tmp_path / "page.html").read_text() == rich_finding.to_html()


def test_choosing_a_head_by_click_and_by_keyboard(show, rich_finding):
    page = show(rich_finding)
    box = named(page, "map: induction score").locator(".nsewdrag").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 4, box["y"] + box["height"] * 3 / 8)
    panel = page.locator("#heads .option:visible").last
    expect(panel).to_have_attribute("data-name", "0.1")
    panel.locator(".tokens span").nth(5).hover()
    expect(panel.locator(".attention p")).to_contain_text("at 4 (1.00)")
    panel.locator(".tokens").press("ArrowRight")
    expect(panel.locator(".attention p")).to_contain_text("at 5 (1.00)")
    page.locator("#head").press("ArrowUp")
    expect(panel).to_have_attribute("data-name", "0.0")
    page.get_by_role("button", name="Playground").press("Enter")
    expect(page.locator("#prediction")).to_contain_text("Prediction: apple")


def test_a_figure_saves_as_svg(show, toy_finding):
    page = show(toy_finding, color_scheme="dark")
    with page.expect_download() as download:
        named(page, "copy: 1.0").get_by_role("button").click()
    svg = Path(download.value.path()).read_text()
    assert download.value.suggested_filename == "copy-1.0.svg"
    assert svg.startswith("<svg")
    assert "token attended to" in svg


def test_light_and_dark(show, toy_finding):
    page = show(toy_finding, color_scheme="dark")
    tick = named(page, "circuit").locator(".xtick text").first
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 29)")
    expect(tick).to_have_css("fill", "rgb(228, 232, 238)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(named(page, "circuit").locator(".xtick text").first).to_have_css(
        "fill", "rgb(28, 33, 40)"
    )


def test_heads_7_1_and_7_10_stay_distinct(show):
    model = tiny("gpt2", num_hidden_layers=8, num_attention_heads=12)
    page = show(headsmith.ablate(model, "7.1,7.10", each=True))
    assert sorted(named(page, "effects").locator(".xtick").all_text_contents()) == ["7.1", "7.10"]
    page = show(headsmith.find(model, previous="0.0", induction="7.1,7.10"))
    assert {"7.1", "7.10"} <= set(
        named(page, "circuit").locator(".annotation-text").all_text_contents()
    )
    assert sorted(named(page, "copy curve").locator(".xtick").all_text_contents()) == [
        "+ 7.1",
        "+ 7.10",
    ]


def test_awkward_tokens_are_legible_and_inert(show):
    trace = headsmith.trace([*AWKWARD, AWKWARD[0]])
    page = show(trace)
    assert set(named(page, "probabilities").locator(".xtick").all_text_contents()) == set(LEGIBLE)
    page.locator("#stream").scroll_into_view_if_needed()
    expect(page.locator("#prediction")).to_contain_text("Prediction: </script>")
    assert page.locator("main b, main img").count() == 0
    assert all(token in str(trace) for token in LEGIBLE)


@pytest.mark.hub
def test_a_real_models_awkward_tokens(show, pythia):
    trace = headsmith.trace("<s></script><b>[red]\n the 🙂來 the", model=pythia, heads="3.6")
    page = show(trace)
    page.locator(".attention").scroll_into_view_if_needed()
    expect(page.locator(".tokens span").first).to_have_text("<|endoftext|>")
    for shown in (
        "".join(page.locator(".tokens span").all_text_contents()),
        str(trace).replace(" ", ""),
    ):
        assert all(piece in shown for piece in ("<s></script><b>[red]↵␣the", "🙂", "來", "‹1/"))
        assert "�" not in shown


@pytest.mark.hub
def test_gpt2s_page_is_under_8_mb(gpt2_finding):
    assert len(gpt2_finding.to_html().encode()) < 8e6


def test_the_playgrounds_forward_pass_is_pythons(show):
    page, random = show(headsmith.trace()), np.random.default_rng(0)
    for case in range(80):
        words = random.choice(list("abcde"), 512 if case == 0 else random.integers(1, 14)).tolist()
        hard, bos = case % 4 == 3, case % 3 > 0
        gains = random.uniform(0, 5, 3).tolist() if case % 2 and not hard else None
        wanted = headsmith.trace(words, vocab="a,b,c,d,e", gains=gains, hard=hard, no_bos=not bos)
        got = page.evaluate(
            "([words, gains, options]) => forward(words, [...'abcde'], gains ?? "
            "defaultGains(words.length, 5), options)",
            [words, gains, {"hard": hard, "bos": bos}],
        )
        assert got["layers"][1]["weights"][hard:] == pytest.approx(wanted.attention, abs=1e-9)
        assert got["probabilities"] == pytest.approx(list(wanted.probabilities.values()), abs=1e-9)
        assert got["prediction"] == wanted.prediction


def test_every_control_of_the_playground(show):
    page = show(headsmith.trace(gains="3,2,4"))
    said, filled = page.locator("#prediction"), page.locator("#stream td.before", has_text="1")
    expect(said).to_contain_text("apple0.8704")
    page.get_by_label("Embed").check()
    expect(filled).to_have_count(0)
    page.get_by_label("Embed").press("ArrowRight")
    expect(filled).to_have_count(3)
    page.get_by_role("radio", name="Layer 2").check()
    expect(page.locator("#stream")).to_contain_text("0.9316")
    page.get_by_role("radio", name="Predict").check()
    page.locator("#gain-copy").fill("1")
    expect(said).to_contain_text("banana, which is wrong")
    page.locator("#reset-gains").click()
    expect(said).to_contain_text("Prediction: apple.")
    for gain in ("shift", "match"):
        page.locator(f"#gain-{gain}").press("Home")
        expect(said).to_contain_text("wrong")
        page.locator("#reset-gains").click()
    page.locator("#bos").uncheck()
    expect(said).to_contain_text("wrong")
    page.locator("#hard").check()
    expect(said).to_contain_text("apple1.0000")
    page.locator("#examples").select_option("A B A C A")
    expect(said).to_contain_text("a tie between B, C")
    page.locator("#words").fill("x y z")
    expect(said).to_contain_text("nothing matches")
    page.locator("#words").fill("")
    expect(page.locator("#lesson")).to_contain_text("Type from 1")
