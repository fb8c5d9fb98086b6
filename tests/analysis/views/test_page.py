"""The HTML page, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from onetree import default_rules
from onetree.analysis.checks import check
from onetree.analysis.cleaning import clean
from onetree.analysis.difference import Difference
from onetree.analysis.tree import Tree
from onetree.analysis.views import page_rows
from onetree.analysis.views.page import difference_page, trace_page
from onetree.tracing.policy import Policy
from onetree.tracing.span import Event
from tests.harness.browser import chromium
from tests.harness.traces import START, agent, chat, hop, node, post, stock_question, tool, trace
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer


@pytest.fixture(scope="module")
def browser():
    with chromium("--disable-smooth-scrolling") as browser:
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
    right.locator(".toggle").nth(2).click()
    expect(right.locator(".row")).to_have_count(3)
    right.get_by_text("Unfold all").click()

    right.get_by_text("[child] chat").click()
    expect(page.get_by_label("Span details")).to_contain_text("Renamed from “chat”.")
    expect(page.get_by_label("Span details")).to_contain_text("gen_ai.usage.input_tokens200")
    expect(left.locator(".chosen")).to_contain_text("chat 220 tokens")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Span details")).to_be_hidden()
    assert page.locator(".participant").all_text_contents() == ["caller", "parent", "child"]
    assert page.locator(".message").all_text_contents()[:2] == ["How do hooks work?", "SendMessage"]

    # A raw span says what it became, and its twin is unfolded.
    right.get_by_text("Fold all", exact=True).click()
    left.get_by_text("invoke_agent child").click()
    expect(page.get_by_label("Span details")).to_contain_text("It is now under “[child] POST”.")
    expect(right.locator(".chosen")).to_be_in_viewport()
    page.get_by_role("button", name="ASGI send and receive 1").click()
    expect(left.locator(".match .name")).to_have_text(["POST http send"])
    expect(page.get_by_label("Span details")).to_contain_text("Removed by the rule “ASGI send and receive”.")


def shown(opened, spans):
    page = opened(trace_page("t", Tree(spans), default_rules()))
    return page, page.get_by_label("Span details")


def test_a_finding_unfolds_and_selects_its_spans(opened):
    spans = stock_question()
    page, _ = shown(opened, spans)
    findings = check(Tree(spans), default_rules())
    expect(page.locator(".finding b")).to_have_text([finding.message for finding in findings])
    page.get_by_role("button", name="a2a-python-sdk makes 14 spans").click()
    expect(page.locator(".match")).to_have_count(14)
    page.get_by_role("button", name="Previous").click()
    expect(page.locator("output")).to_have_text("14 of 14")


def test_a_failure_leads_with_its_first_cause(opened):
    refused = chat(error="401 Unauthorized")
    child = hop("server", agent("child", refused, error="401 Unauthorized"), error="failed", service="child")
    asking = tool("ask", hop("client", child, error="failed"), error="failed")
    said = {"input.value": "Why?", "output.value": "Sorry."}
    page, details = shown(
        opened, trace(agent("parent", tool("retried", error="busy"), asking, attributes=said))
    )
    top = [line for line in page.locator("header").inner_text().splitlines() if line][:5]
    assert top == ["onetree error", "Why?", "Sorry.", "First cause: chat in child", "401 Unauthorized"]
    expect(page.locator(".row .reason")).to_have_text(["busy", "failed", "401 Unauthorized"])
    page.get_by_role("button", name="6 failed spans").click()
    expect(details.locator("h2")).to_have_text("chat")


def test_a_model_call_shows_this_turn_as_a_chat(opened):
    def message(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    history = [message("user", "old " * 5000), message("assistant", "older"), message("user", "フックは？")]
    said = {
        "gen_ai.input.messages": json.dumps(history),
        "gen_ai.output.messages": json.dumps([message("assistant", "一行目\n二行目")]),
        "data": json.dumps({"名": [None, True]}),
    }
    page, details = shown(opened, trace(agent("a", chat(attributes=said))))
    page.get_by_role("treeitem", name="chat").click()
    expect(details.locator(".said:visible")).to_have_text(
        ["userフックは？", "assistant, in this call一行目\n二行目"]
    )
    expect(details.get_by_text("一行目")).to_be_in_viewport()
    assert details.locator("dd").first.inner_text() == '{\n  "名": [\n    null,\n    true\n  ]\n}'


def test_one_error_in_a_long_trace_is_one_click_away(opened, monkeypatch):
    monkeypatch.setattr(page_rows, "_MAX_DETAILS", 10)
    events = [Event("tick", START, {})] * 259 + [
        Event("exception", START, {"exception.message": "disk full"})
    ]
    steps = [node(f"step {number}") for number in range(3000)]
    steps[-5] = node("saving", error="", events=tuple(events))
    page, details = shown(opened, trace(agent("a", *steps)))
    page.get_by_role("button", name="1 failed span").click()
    expect(page.locator(".chosen")).to_be_in_viewport()
    expect(details.locator(".error")).to_have_text("Exceptiondisk full")
    expect(details).to_contain_text("And 59 more events")
    page.get_by_role("searchbox").click()
    page.keyboard.type("STEP 1500")
    expect(page.locator(".chosen .name")).to_have_text("step 1500")
    expect(page.locator(".chosen")).to_be_in_viewport()
    expect(page.locator("nav")).to_contain_text("not searched: the content of 2,990 spans; 59 events.")


def test_the_search_box_takes_keys_and_lets_the_focus_go(opened):
    page, _ = shown(opened, trace(agent("a", tool("first"), tool("second"))))
    box = page.get_by_role("searchbox")
    box.click()
    page.keyboard.type("_toolx")
    expect(page.locator("output")).to_have_text("No span matches")
    expect(page.get_by_label("Span details")).to_be_hidden()
    for key in ("Backspace", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("output")).to_have_text("2 of 2")
    expect(page.locator(".not-searched")).to_be_hidden()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Previous")).to_be_focused()


def settled(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def scroll_tree(page, pixels, height=300):
    """With the wheel. Returns the row that is then at that height in the window."""
    rows = page.locator(".rows").last

    def has_scrolled():
        settled(page)  # An idle headless browser may hold a turn of the wheel until it is asked for a frame.
        return rows.evaluate("box => box.scrollTop")

    rows.scroll_into_view_if_needed()
    settled(page)  # Until the next frame, the wheel would hit what was there before.
    point = [rows.bounding_box()["x"] + 300, height]
    page.mouse.move(*point)
    page.mouse.wheel(0, pixels)
    eventually(has_scrolled)
    settled(page)
    row_at = "([x, y]) => document.elementFromPoint(x, y).closest('.row')"
    return eventually(lambda: page.evaluate_handle(row_at, point).as_element())


@pytest.mark.parametrize(("is_diff", "height"), [(False, 300), (True, 300), (True, 700)])
def test_a_click_a_fold_and_escape_leave_the_tree_where_it_is(opened, is_diff, height):
    chain = node("leaf")
    for number in range(40):
        chain = node(f"inner {number} of a long name that may wrap " * 2, chain)
    tree = Tree(trace(agent("a", *(node(f"step {number}", chain) for number in range(20)))))
    if is_diff:
        page = opened(difference_page(("a", "b"), Difference(tree, tree, default_rules())))
    else:
        page = opened(trace_page("t", tree, default_rules()))
    row = scroll_tree(page, 9000, height)
    place = row.bounding_box()
    toggle = row.query_selector(".toggle").bounding_box()

    page.mouse.click(place["x"] + place["width"] - 30, place["y"] + place["height"] / 2)
    expect(page.get_by_label("Span details")).to_be_visible()
    settled(page)
    assert [each.bounding_box()["y"] for each in page.locator(".chosen").all()] == pytest.approx(
        [place["y"]] * (1 + is_diff), abs=1
    )
    page.mouse.click(toggle["x"] + 8, toggle["y"] + 8)
    settled(page)
    assert (row.get_attribute("aria-expanded"), row.bounding_box()) == ("false", place)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Span details")).to_be_hidden()
    settled(page)
    assert row.bounding_box() == place


def test_twenty_thousand_spans_scroll_and_are_searched(opened):
    steps = [node(f"step {number}", attributes={"note": f"<{number}>"}) for number in range(20_000)]
    page, _ = shown(opened, trace(agent("a", *steps)))
    assert 4000 < int(scroll_tree(page, 100_000).inner_text().split()[1]) < 5000
    page.mouse.wheel(0, 1_000_000)
    settled(page)
    expect(page.get_by_text("step 19999")).to_be_in_viewport()
    page.get_by_role("searchbox").click()
    page.keyboard.type("<15000>")
    expect(page.locator(".chosen .name")).to_have_text("step 15000")
    settled(page)
    expect(page.locator(".chosen")).to_be_in_viewport()
    assert page.locator(".row").count() < 1000


def test_a_cancellation_leads_with_who_and_what_and_has_no_answer(opened):
    stopped = {"onetree.cancelled": True}
    replied = tool("ask", hop("client", attributes={"output.value": "One child's reply."}))
    hanging = agent("slow", chat(attributes=stopped), attributes=stopped, service="slow")
    asking = tool("ask", hop("client", hanging, state="TASK_STATE_WORKING", attributes=stopped))
    page, _ = shown(opened, trace(agent("parent", replied, asking, attributes=stopped)))
    expect(page.get_by_label("Cancellation").locator("p")).to_have_text(
        ["Cancelled by the user of parent after 13 ms. Still running:", "chat in slow, for 1 ms"]
    )
    expect(page.get_by_label("Answer")).to_have_count(0)


def test_a_failed_request_in_a_good_trace_is_no_first_cause(opened):
    missing = node("GET", attributes={"http.status_code": 404}, error="")
    page, _ = shown(opened, trace(agent("a", tool("fetch", missing))))
    expect(page.locator(".state")).to_have_text("ok")
    expect(page.get_by_label("First cause")).to_have_count(0)
    page.get_by_role("button", name="1 failed span").click()
    expect(page.locator(".chosen .reason")).to_have_text("HTTP 404")


def test_a_long_answer_can_be_read_a_remedy_copied_and_folded_orphans_keep_their_mark(opened):
    answer = "\n".join(f"Line {number}" for number in range(30))
    lost = [node("lost", parent_id="f" * 16)] * 6
    page, details = shown(opened, trace(agent("a", *lost, attributes={"output.value": answer})))
    page.get_by_role("button", name="Show the whole answer").click()
    assert page.get_by_label("Answer").evaluate("answer => answer.clientHeight == answer.scrollHeight")
    expect(page.locator(".run .mark")).to_have_text(["×6", "orphan"])

    remedy = page.locator(".advice").first
    remedy.scroll_into_view_if_needed()
    box = remedy.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 1, box["y"] + box["height"] - 5, steps=3)
    page.mouse.up()
    assert page.evaluate("getSelection().toString()") == remedy.inner_text()
    expect(details).to_be_hidden()


def test_a_folded_row_shows_what_it_hides_and_the_sum_of_its_times(opened):
    fetches = [node("fetch", node("GET", error="503" if number == 3 else None)) for number in range(5)]
    page, _ = shown(opened, trace(agent("a", *fetches)))
    assert page.locator(".run").inner_text().split() == ["fetch", "×5", "1", "error", "Σ15", "ms"]


def test_the_keyboard_alone_is_enough(opened):
    page, details = shown(opened, trace(agent("a", tool("first", node("inner")), tool("second"))))
    page.get_by_role("button", name="Fold all", exact=True).focus()
    for key in ("Tab", "ArrowDown", "ArrowLeft", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(details).to_be_focused()
    expect(details.locator("h2")).to_have_text("execute_tool second")
    for key in ("Escape", "ArrowUp", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.get_by_role("treeitem", name="inner")).to_be_focused()


def test_several_traces_on_a_phone(opened):
    asked = "a long question, " * 30
    cancelled = hop(
        "client", state="TASK_STATE_WORKING", attributes={"onetree.cancelled": True, "input.value": asked}
    )
    raw = stock_question()
    next(span for span in raw if span.name == "invoke_agent child").error = "401"
    page, _ = shown(opened, raw + trace(agent("parent", cancelled), start=START + 10**9))
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".trace h3")).to_have_text(["How do hooks work? error", f"{asked[:159]}… incomplete"])
    expect(page.locator(".axis")).to_have_count(2)
    assert (
        min(name.bounding_box()["width"] / len(name.inner_text()) for name in page.locator(".name").all()) > 2
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    replies = page.locator(".reply").all_inner_texts()
    assert [reply.partition(",")[0] for reply in replies] == ["failed", "done", "cancelled", "done"]
    long = page.locator(".message p", has_text=asked)
    assert long.bounding_box()["width"] <= page.locator(".participant").first.bounding_box()["width"] + 1


def test_parallel_calls_are_paired_by_where_they_went():
    before, after = (
        Tree(trace(agent("a", *(post("client", port=port) for port in ports)))) for ports in ((1, 2), (2, 1))
    )
    pairs = Difference(before, after, default_rules()).pairs
    assert len(pairs) == 3 and all(old.attributes == new.attributes for old, new in pairs.items())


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
    page.get_by_role("treeitem", name=evil).click()
    expect(page.get_by_label("Span details").locator("h2")).to_have_text(evil)
    assert (page.locator("h1").inner_text(), page.locator("img").count(), "hunter22" in html) == (
        evil,
        0,
        False,
    )
