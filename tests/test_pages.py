"""The report and the judging page, in headless Chromium. The judgements are synthetic."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tagspark.report.evaluation import render_report
from tests.evaluation_fixtures import (
    SHARED_TAGS,
    SPECIAL_TAGS,
    build_random_tables,
    build_ranked_fields,
    build_result,
    build_tables,
    create_evaluated_workspace,
)

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PHONE = {"width": 390, "height": 700}
A4 = {"width": 718, "height": 1047}  # in CSS pixels, within margins of 1 cm
TABLES = build_tables(
    [SPECIAL_TAGS[:5], ["sea"]],
    {"profile": [SPECIAL_TAGS, ["secret", "sea"]], "similar-users": [SPECIAL_TAGS[::-1], ["sea", "sand"]]},
    tags=[["</script><b>given"], []],
    url=['https://example.org/1?a="b"', None],
)


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that must stay off the network, raise no error and execute no tag."""
    with browser.new_context(offline=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and errors.append(request.url))
        yield page
        assert page.evaluate("window.hacked") is None
        assert errors == []


@pytest.fixture
def study(cli, tmp_path):
    workspace = create_evaluated_workspace(tmp_path / "work", TABLES)
    pages = json.loads(cli("study", "export", "--work", workspace.root, "--json").stdout)["pages"]
    return workspace, {judge: Path(path).as_uri() for judge, path in pages.items()}


@pytest.fixture
def long_page(page, cli, tmp_path):
    """The judging page of three photos, with 20, 19 and 3 tags."""
    tables = build_tables(
        [["sea"]] * 3,
        {"profile": [SHARED_TAGS[:20], SHARED_TAGS[:19], SHARED_TAGS[:3]]},
        tags=[SPECIAL_TAGS, [], ["sea"]],
    )
    workspace = create_evaluated_workspace(tmp_path / "work", tables)
    export = json.loads(cli("study", "export", "--work", workspace.root, "--json").stdout)
    page.goto(Path(export["pages"]["judge-1"]).as_uri())
    while page.locator("#items li").count() < 19:
        page.click("#next")
    return page


@pytest.fixture(scope="module")
def report_uri(tmp_path_factory):
    tables = build_random_tables(
        0, systems=("profile", "ranked", "profile+similar-groups", "concept-users[tf=log,rank=50]")
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_bytes(
        render_report(build_result(tables, **build_ranked_fields(tables)), tables)["report.html"]
    )
    return path.as_uri()


def get_boxes(page, selector):
    return page.eval_on_selector_all(
        selector, "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    )


def get_style(page, selector, name):
    return page.eval_on_selector(selector, f"node => getComputedStyle(node).{name}")


def list_answers(page):
    return page.eval_on_selector_all(
        "#items li", "rows => rows.map(row => row.querySelector('[aria-pressed=true]')?.value)"
    )


def test_the_report_is_legible_on_a_phone(page, report_uri):
    page.set_viewport_size(PHONE)
    page.goto(report_uri)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert max(box["right"] for box in get_boxes(page, "figure svg")) <= PHONE["width"]
    font_sizes = page.eval_on_selector_all(
        "figure text",
        "nodes => nodes.map(node => parseFloat(getComputedStyle(node).fontSize)"
        " * node.ownerSVGElement.getScreenCTM().a)",
    )
    assert min(font_sizes) >= 10
    assert min(box["width"] for box in get_boxes(page, ".example dd")) > 300
    assert (
        max(
            page.eval_on_selector_all(
                ".scroll", "nodes => nodes.map(node => (node.scrollLeft = 999, node.scrollLeft))"
            )
        )
        > 100
    )
    assert min(box["left"] for box in get_boxes(page, "tbody th")) >= 0


def test_the_printed_report_has_every_column_and_the_settings(page, report_uri):
    page.set_viewport_size(A4)
    page.emulate_media(media="print", color_scheme="dark")
    page.goto(report_uri)
    assert max(box["right"] for box in get_boxes(page, "td, th, pre, figure svg")) <= A4["width"]
    assert page.eval_on_selector_all(
        "#settings, details li", "nodes => nodes.every(node => node.checkVisibility())"
    )
    assert get_style(page, "body", "backgroundColor") == "rgb(255, 255, 255)"


def test_the_plots_follow_the_dark_theme(page, report_uri):
    page.emulate_media(color_scheme="dark")
    page.goto(report_uri)
    background = get_style(page, "body", "backgroundColor")
    assert get_style(page, "figure svg g path", "fill") == background != "rgb(255, 255, 255)"
    assert get_style(page, "figure text:has-text('95% intervals')", "fill") == get_style(
        page, "body", "color"
    )


def test_mouse_and_keyboard_answers_all_reach_the_scores(long_page, cli, tmp_path):
    page = long_page
    for index in range(5):
        page.locator("#items [value=yes]").nth(index).click(click_count=1 + index % 2)
    for _ in range(5):
        page.keyboard.press("n")
    assert list_answers(page)[:11] == ["yes"] * 5 + ["no"] * 5 + [None]
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := tmp_path / "saved.csv")
    scores = json.loads(cli("study", "score", path, "--work", tmp_path / "work", "--json").stdout)
    assert scores["judges"] == {"judge-1": 10}
    assert scores["systems"]["profile"]["precision"][19] == pytest.approx(5 / 20)


def test_a_key_answers_only_a_visible_row_with_the_focus(long_page):
    page = long_page
    for hide_cursor in (lambda: page.focus("#save"), lambda: page.evaluate("scrollTo(0, 9999)")):
        before = list_answers(page)
        hide_cursor()
        page.keyboard.press("y")
        assert list_answers(page) == before
        page.keyboard.press("y")
        assert list_answers(page).count("yes") == before.count("yes") + 1
    page.locator("#items [value=yes]").last.click()
    page.keyboard.press("n")
    assert page.inner_text("#count") == "3 of 42 answered"


def test_keys_work_on_a_cyrillic_layout_and_the_page_reopens_where_the_judge_stopped(long_page):
    page = long_page
    page.locator("#items [value=no]").nth(3).click()
    page.dispatch_event(".current", "keydown", {"key": "н", "code": "KeyY"})
    position, tag = page.inner_text("#position"), page.inner_text(".current bdi")
    page.reload()
    assert (page.inner_text("#position"), page.inner_text(".current bdi")) == (position, tag)
    assert list_answers(page)[2:6] == [None, "no", "yes", None]
    page.locator("#items .clear").nth(3).click()
    assert list_answers(page)[3] is None


def test_the_judging_page_fits_a_phone_and_paper(long_page):
    page = long_page
    page.set_viewport_size(PHONE)
    next_boxes = []
    for key in ("ArrowLeft", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
        next_boxes += get_boxes(page, "#next")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert min(min(box["width"], box["height"]) for box in get_boxes(page, "button")) >= 44
    assert next_boxes == [next_boxes[0]] * 3
    page.set_viewport_size(A4 | {"height": 200})
    page.emulate_media(media="print")
    assert get_boxes(page, "footer")[0]["top"] >= get_boxes(page, "#items")[0]["bottom"]


def test_the_report_opens_with_the_verdict_and_shows_tags_as_text(page, tmp_path):
    files = render_report(build_result(TABLES), TABLES)
    (tmp_path / "report.html").write_bytes(files["report.html"])
    page.goto((tmp_path / "report.html").as_uri())

    assert page.locator("h2").first.inner_text() == "Use profile"
    assert all(plot.bounding_box()["height"] > 50 for plot in page.locator("figure svg").all())
    assert page.locator("figure svg").count() == 5
    assert set(SPECIAL_TAGS) <= set(page.locator(".example .tag").all_inner_texts())
    assert set(page.locator(".example .hit").all_inner_texts()) == {*SPECIAL_TAGS[:5], "sea"}
    with page.expect_download() as download:
        page.locator("#table-systems a").click()
    assert Path(download.value.path()).read_bytes() == files["tables/systems.csv"]


def test_from_export_through_judging_by_keyboard_to_the_scores(page, study, cli, tmp_path):
    workspace, pages = study
    page.goto(pages["judge-1"])
    judged_tags = []
    for step in range(11):
        if step == 4:
            # Another page sees the answers only once the browser's storage process has them.
            observer = page.context.new_page()
            observer.goto(pages["judge-1"])
            observer.wait_for_function("localStorage.length > 0")
            page.reload()
            assert page.inner_text("#count") == "4 of 11 answered"
        judged_tags.append(page.inner_text(".current bdi"))
        page.keyboard.press("y" if judged_tags[-1] in (SPECIAL_TAGS[0], "sea", "sand") else "n")
    assert sorted(judged_tags) == sorted([*SPECIAL_TAGS, "sea", "sand"])
    assert page.is_visible("#done")
    page.keyboard.press("y")  # must not overwrite the last answer
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(saved_path := tmp_path / download.value.suggested_filename)

    scores = json.loads(cli("study", "score", saved_path, "--work", workspace.root, "--json").stdout)
    assert scores["systems"]["profile"]["precision"][:2] == [1 / 2, 1 / 2]
    assert scores["systems"]["similar-users"]["precision"][:2] == [1 / 2, 1 / 2]
    assert scores["systems"]["similar-users"]["precision"][9] == pytest.approx(3 / 20)
    assert scores["judges"] == {"judge-1": 11}
    assert scores["unjudged"] == {"items": 0, "queries": 0}
    page.goto(pages["judge-2"])
    assert page.inner_text("#count") == "0 of 11 answered"


def test_the_judge_can_navigate_and_change_an_answer(page, study):
    page.goto(study[1]["judge-1"])
    questions = set()
    for _ in range(2):
        questions.add(
            (
                page.inner_text("#input-tags"),
                page.is_visible("#photo") and page.get_attribute("#photo", "href"),
            )
        )
        page.keyboard.press("ArrowRight")
    assert questions == {("</script><b>given", 'https://example.org/1?a="b"'), ("nothing", False)}

    page.locator("#items [value=yes]").first.click()
    assert page.inner_text("#count") == "1 of 11 answered"
    for key in ("ArrowUp", "n", "ArrowUp"):
        page.keyboard.press(key)
    assert page.inner_text(".current [aria-pressed=true]") == "No"
    page.keyboard.press("u")
    page.reload()
    assert page.inner_text("#count") == "0 of 11 answered"


def test_the_judge_is_warned_when_local_storage_is_unavailable(page, study):
    page.add_init_script(
        "Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})"
    )
    page.goto(study[1]["judge-1"])
    page.keyboard.press("y")
    assert page.is_visible("#warning")
    assert page.inner_text("#count") == "1 of 11 answered"
