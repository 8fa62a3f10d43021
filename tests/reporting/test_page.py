"""The HTML page, in a real browser."""

import shutil

import pytest
from harness import result, timed
from playwright.sync_api import expect, sync_playwright

from compile_suite.files.results import Results
from compile_suite.model import Difference, GraphBreak
from compile_suite.model.result import Sample
from compile_suite.model.shrunk import Line, Shrunk
from compile_suite.reporting.html import render_html
from compile_suite.reporting.merge import Merged

BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome on PATH")


@pytest.fixture
def show(tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))

        def show(cells, gaps=(), replay=None):
            (tmp_path / "page.html").write_text(
                render_html(Merged(cells, list(gaps), [Results(replay=replay)])), "utf-8"
            )
            page.goto((tmp_path / "page.html").as_uri())
            return page

        yield show
        assert problems == []


def test_totals_details_filter_and_search(show):
    known = result(
        "sparse/gather",
        outcome="mismatch",
        ok=True,
        differences=[Difference(kind="value", where="call 1", path="out", detail="eager 1, aot 2")],
        breaks=[GraphBreak(id="gb0007", reason="skipped", function="f", file="f.py", line=3)],
        escaped_ops=["aten::gather"],
        xfail={"reason": "Asks for storage.", "issue": "https://example.org/1"},
        rerun="compile-suite run --mode aot",
    )
    page = show([known, result("optim/fused", outcome="fallback"), result("optim/plain")], ["shard 2/2 is missing"])
    expect(page.locator("header")).to_contain_text("shard 2/2 is missing")
    expect(page.locator("td button")).to_have_text(["○ fallback", "✓ pass", "! xfail"])
    page.click("td button.xfail")
    for words in ("eager 1, aot 2", "f.py:3", "aten::gather", "Asks for storage.", "compile-suite run --mode aot"):
        expect(page.locator("#details")).to_contain_text(words)
    expect(page.locator("#details a")).to_have_attribute("href", "https://example.org/1")
    page.fill("#search", "aten::gather")
    expect(page.locator("td button")).to_have_text(["! xfail"])
    page.fill("#search", "")
    page.click("#totals [value=fallback]")
    expect(page.locator("td button")).to_have_text(["○ fallback"])


def test_the_plots_of_timed_cells(show):
    page = show([timed(2, "a.py:fast"), timed(0.5, "b.py:<img src=x>"), timed(1, "c.py:same")])
    expect(page.locator("td button")).to_have_text(["✓ pass", "✕ too slow", "✓ pass"])
    eager = page.locator("#speedups line.eager").bounding_box()["x"]
    fast, slow, same = (it.bounding_box() for it in page.locator(".speedup line").all())
    assert slow["x"] + slow["width"] < same["x"] < eager < same["x"] + same["width"] < fast["x"]

    def height_of(line, x):
        x1, y1, x2, y2 = (float(page.get_attribute(f"line.total.{line}", it)) for it in ("x1", "y1", "x2", "y2"))
        return y1 + (y2 - y1) * (x - x1) / (x2 - x1)

    x, y = (float(page.get_attribute("#break-even circle", it)) for it in ("cx", "cy"))
    assert height_of("eager", x) == pytest.approx(y, abs=1) and height_of("cold", x) == pytest.approx(y, abs=1)
    expect(page.locator("#break-even svg")).to_contain_text("2,000 calls")
    page.click(".speedup.slower")
    expect(page.locator("#break-even figcaption")).to_contain_text(
        "b.py:<img src=x> [inductor, cpu@2.13]. Break-even: never"
    )
    assert page.locator("#break-even circle").count() == 0 and page.evaluate("document.images.length") == 0
    expect(show([result()]).locator("#speed")).to_be_hidden()


def test_text_stays_text(show):
    hostile = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'><!--/*DATA*/"
    page = show([result(hostile, outcome="error", message=hostile, links=["javascript:window.ran = 1"])])
    page.click("td button")
    expect(page.locator("#details")).to_contain_text(hostile)
    assert page.evaluate("[window.ran, document.images.length, document.links.length]") == [None, 0, 0]


def test_a_large_matrix_draws_only_a_part_and_finds_any_cell(show):
    modes = ("eager", "dynamo", "aot", "inductor")
    page = show([result(f"f{number % 9}/s{number}", mode) for number in range(5000) for mode in modes])
    expect(page.locator("#headline")).to_contain_text("20000 cells")
    assert page.locator("td").count() <= 2000
    page.fill("#search", "s4999")
    expect(page.locator("td button")).to_have_count(4)


def test_the_long_lists_of_a_replay(show):
    found = GraphBreak(
        id="gb0007", reason="<b>skipped</b>", function="f", file="f.py", line=3, test="test_it.py::test_f"
    )
    cells = [
        result(f"lib.f{n}", breaks=[found], backwards=1, sample=Sample(seen=9, checked=4), calls=4, source="replay")
        for n in range(60)
    ]
    page = show(cells, replay={"never_called": [f"lib.idle{n}" for n in range(500)]})
    titles = ["partly compiled: 60", "graph breaks: 1", "never called by any test: 500"]
    expect(page.locator("#lists summary")).to_have_text(titles)
    page.click("text=graph breaks: 1")
    expect(page.locator("#lists details[open]")).to_contain_text("<b>skipped</b> (gb0007 in f), met by test_it.py")
    expect(page.locator("#lists a")).to_have_attribute("href", found.link)
    page.click("td button")
    expect(page.locator("#details")).to_contain_text("4 of 9 calls, 1 with a backward")


def test_a_shrunk_failure_shows_its_line_as_text(show):
    line = Line(file="model.py", number=7, function="forward", text="y = x <b> 1")
    page = show([result(outcome="mismatch", shrunk=Shrunk(line=line, way_round="put it under disable"))])
    page.click("td button")
    for words in ("model.py:7, in forward", "y = x <b> 1", "way round: put it under disable"):
        expect(page.locator("#details")).to_contain_text(words)
