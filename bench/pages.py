"""How large the page is, how soon it draws, and how soon it answers."""

import shutil
import time

from playwright.sync_api import sync_playwright

from bench.harness import command, header, row

_DRAG = """async () => {
    const slider = document.getElementById("gain-match"), start = performance.now();
    for (let n = 0; n < 20; n++) {
        slider.value = 1 + n / 10;
        slider.dispatchEvent(new Event("input", { bubbles: true }));
        await new Promise(requestAnimationFrame);
    }
    return (performance.now() - start) / 20;
}"""


def pages(folder):
    """`folder` holds gpt2.json, from `find`."""
    text = " ".join(
        ["the", "cat", "and", "dog", "saw", "one", "red"][n * n % 7] for n in range(512)
    )
    command("report", folder / "gpt2.json", "--html", folder / "find.html")
    command(
        "trace",
        text,
        "--model",
        "openai-community/gpt2",
        "--circuit",
        folder / "gpt2.json",
        "--html",
        folder / "trace.html",
    )
    header(
        "The page, in headless Chromium", "page", "size", "first figure drawn", "one move of a gain"
    )
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for name, label in (("find", "find, gpt2"), ("trace", "trace, 512 tokens in gpt2")):
            path, page, start = folder / f"{name}.html", browser.new_page(), time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("figure[data-drawn]")
            drawn = time.perf_counter() - start
            page.locator("#lesson").scroll_into_view_if_needed()
            row(
                label,
                f"{path.stat().st_size / 1e6:.1f} MB",
                f"{drawn:.1f} s",
                f"{page.evaluate(_DRAG):.0f} ms",
            )
