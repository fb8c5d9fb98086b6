"""The HTML page, in Chromium."""

import pytest
from playwright.sync_api import expect

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.difference import Difference
from onetree.analysis.spans import Event
from onetree.analysis.tree import Tree
from onetree.analysis.views.page import difference_page, trace_page
from onetree.tracing.policy import Policy
from tests.harness.browser import chromium
from tests.harness.traces import START, agent, chat, node, stock_question, trace


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page from disk, which must load nothing else and raise no error."""
    page, path, requests, errors = (
        browser.new_page(viewport={"width": 1400, "height": 900}),
        tmp_path / "p.html",
        [],
        [],
    )
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda said: errors.append(said.text))

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def test_before_and_after_fold_and_show_details(opened):
    before = Tree(stock_question())
    after = Tree(clean(before, Policy(default_rules())))
    page = opened(difference_page(("a", "b"), Difference(before, after, default_rules())))
    left, right = page.get_by_label("Before"), page.get_by_label("After")
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert right.locator(".name").all_inner_texts() == [span.name for span in after.downwards]
    colours = right.locator(".bar").evaluate_all(
        "bars => bars.map(bar => getComputedStyle(bar).backgroundColor)"
    )
    assert colours == [colours[0]] * 4 + [colours[-1]] * 3 != [colours[0]] * 7

    expect(left.locator(".row")).to_have_count(12)
    left.get_by_text("×6").first.click()
    expect(left.locator(".row")).to_have_count(18)
    right.get_by_label("Fold or unfold").nth(1).click()
    expect(right.locator(".row")).to_have_count(3)
    right.get_by_text("Unfold all").click()

    right.get_by_text("[child] chat").click()
    expect(page.get_by_label("Span details")).to_contain_text("renamed from chat")
    expect(page.get_by_label("Span details")).to_contain_text("gen_ai.usage.input_tokens200")
    expect(left.locator(".chosen")).to_contain_text("chat220 tokens")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Span details")).to_be_hidden()
    assert page.locator(".participant text").all_text_contents() == ["caller", "parent", "child"]
    assert page.locator(".message text").all_text_contents()[:2] == ["How do hooks work?", "SendMessage"]


def test_markup_stays_text_and_credentials_stay_out(opened):
    evil = "</script><img src=x onerror=alert(1)><!--"
    said = {evil: evil, "input.value": evil, "api_key": "hunter22", "said": "password=hunter22\ud800"}
    top = agent(
        "a",
        node(evil, attributes=said, error=evil, events=(Event(evil, START, said),)),
        chat(),
        service=evil,
        attributes=said,
    )
    html = trace_page(evil, Tree(trace(top)), default_rules())
    page = opened(html)
    page.get_by_role("button", name=evil).click()
    expect(page.get_by_label("Span details").locator("h2")).to_have_text(evil)
    assert (page.locator("h1").inner_text(), page.locator("img").count(), "hunter22" in html) == (
        evil,
        0,
        False,
    )
