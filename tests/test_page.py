"""The page, in a real browser."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect
from tiny import tiny
from transformers import ByT5Tokenizer

import headsmith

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


def drawn(figure):
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".main-svg").first).to_be_visible()
    return figure


def named(page, name):
    return drawn(page.locator(f'figure[data-name="{name}"]:visible'))


def test_every_figure_draws_under_every_choice_at_phone_width(show, any_result):
    page = show(any_result, viewport={"width": 375, "height": 20000})
    for control in page.locator(".choice > label > :is(select, input)").all():
        options = control.locator("xpath=../..").locator("> .option").all()
        for index in sorted({0, 1, len(options) - 1} & set(range(len(options)))):
            control.evaluate(
                "(c, n) => { c.value = n; c.dispatchEvent(new Event('input')); }", index
            )
            expect(options[index]).to_be_visible()
    figures = page.locator("figure:visible").all()
    assert figures or page.locator("#lesson td").count()
    for figure in figures:
        drawn(figure)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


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
    text = re.sub("<[^>]+>", "", svg)
    for words in ("token attended to", "probability", toy_finding.model.id, "copy: 1.0"):
        assert "".join(words.split()) in "".join(text.split())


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
    page.locator("#lesson").scroll_into_view_if_needed()
    expect(page.locator("#prediction")).to_contain_text("Prediction: </script>")
    assert page.locator("main :not(.term label) > b, main img").count() == 0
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


@pytest.mark.parametrize(
    ("kind", "menu", "keys"), [("find", "#head", "ArrowDown"), ("timeline", "#step", "ArrowLeft")]
)
def test_after_back_a_menu_and_its_panel_agree(show, results, kind, menu, keys):
    page = show(results[kind])
    page.locator(menu).press(keys)
    page.goto("data:text/html,elsewhere")
    page.go_back()
    page.wait_for_timeout(200)
    options = page.locator(menu).locator("xpath=../..").locator("> .option")
    chosen = options.nth(int(page.locator(menu).input_value()))
    chosen.scroll_into_view_if_needed()
    name = chosen.get_attribute("data-name")
    expect(chosen).to_contain_text(f"Head {name}" if kind == "find" else f"at step {name}")


def test_a_head_clicked_in_the_diagram_is_chosen_with_what_feeds_it(show, rich_finding):
    page = show(rich_finding)
    named(page, "circuit").locator(".annotation", has_text="1.1").click()
    panel = page.locator("#heads .option:visible").last
    expect(panel.locator("h3")).to_have_text("Head 1.1")
    expect(panel.locator("h3")).to_be_in_viewport()
    expect(panel.locator("tbody tr", has_text="key").first).to_contain_text("0.")


def test_a_pinned_token_stays_when_the_head_changes(show, results):
    page = show(results["real trace"])
    shown = page.locator(".attention:visible")
    shown.scroll_into_view_if_needed()
    shown.locator("span").nth(2).click()
    shown.locator("span").nth(1).hover()
    for index in (0, 1, 0):
        page.locator("#head").select_option(index=index)
        expect(shown.locator("p")).to_contain_text("owl at 2 attends")
    shown.locator("span").nth(2).click()
    shown.locator("span").nth(1).hover()
    expect(shown.locator("p")).to_contain_text("kiwi at 1 attends")


def test_a_head_that_was_not_measured_is_marked(show, rich_finding):
    page = show(rich_finding)
    page.locator("#measure").select_option(label="damage alone")
    expect(named(page, "map: damage alone").locator("text", has_text="×")).to_have_count(2)
    page.locator("#head").select_option(label=rich_finding.circuit.induction_heads[1])
    expect(page.locator("#heads .option:visible").last).to_contain_text("damage alonenot measured")


def test_a_passage_on_the_page_reads_as_written(show):
    model = headsmith.load(tiny("llama", vocab_size=384), tokenizer=ByT5Tokenizer())
    text = "né\n<b>né\n<b>"
    page = show(headsmith.ablate(model, "1.2", text=text))
    passages = page.locator(".passage").all_text_contents()
    assert any("é\n" in passage for passage in passages)
    assert all(stretch in text for passage in passages for stretch in passage.split(" … "))


def test_a_swipe_that_starts_on_a_plot_scrolls(show, toy_finding):
    page = show(toy_finding, viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    box = named(page, "map: induction score").locator(".nsewdrag").bounding_box()
    before, device = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for kind, up in (("Start", 0), *(("Move", up) for up in range(10, 100, 10))):
        touch = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y - up}]}
        device.send("Input.dispatchTouchEvent", touch)
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {before} + 40")


def test_a_narrowed_window_keeps_the_page_narrow_and_matrices_square(show, toy_finding):
    page = show(toy_finding, viewport={"width": 1100, "height": 700})
    for name in ("circuit", "copy: 1.0"):
        named(page, name)
    for width in (600, 390):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        figure = named(page, "copy: 1.0")
        expect(figure).to_have_attribute("data-drawn", str(width - 32))
        box = figure.locator(".nsewdrag").bounding_box()
        assert box["width"] == pytest.approx(box["height"], abs=2)


def test_the_slider_stays_on_a_small_screen_with_the_copy(show, timeline):
    page = show(timeline, viewport={"width": 390, "height": 600})
    named(page, "copy: step 1000").evaluate("figure => figure.scrollIntoView({ block: 'end' })")
    expect(page.locator("#step")).to_be_in_viewport()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    profile = tmp_path_factory.mktemp("firefox")
    settings = {"marionette.port": port, "network.dns.disabled": "true"}
    (profile / "user.js").write_text(
        "".join(f'user_pref("{k}", {v});\n' for k, v in settings.items())
    )
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    with subprocess.Popen([program, "--headless", "--marionette", "--profile", profile]) as process:
        try:
            browser = Marionette(port=port)
            browser.start_session()
            yield browser
            browser.delete_session()
        finally:
            process.terminate()


SCROLL_THROUGH = """
const done = arguments[0], faults = [], pause = () => new Promise((go) => setTimeout(go, 20));
addEventListener("error", (event) => faults.push(event.message));
addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
(async () => {
  const parts = { figure: ".main-svg", ".attention": ".query", "#lesson": "td" };
  for (const [selector, content] of Object.entries(parts)) {
    for (const part of document.querySelectorAll(selector)) {
      if (!part.checkVisibility()) continue;
      do { part.scrollIntoView(); await pause(); } while (!part.querySelector(content));
    }
  }
  done([faults, document.querySelectorAll(".main-svg, #lesson td").length]);
})();
"""


def test_every_page_draws_in_firefox(firefox, any_result, tmp_path):
    headsmith.report(any_result, html=tmp_path / "page.html")
    firefox.navigate((tmp_path / "page.html").as_uri())
    faults, drawn = firefox.execute_async_script(SCROLL_THROUGH, sandbox=None)
    assert faults == []
    assert drawn
