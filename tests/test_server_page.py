"""The tagging page, in headless Chromium against a real server."""

import re

import pytest
from playwright.sync_api import expect

from tests.serving import TIMEOUT_SECONDS, publish_model, start_server, wait_until
from tests.test_pages import browser  # noqa: F401

MARKUP = "<img src=x onerror=window.hacked=1></script>&amp;\"'"
expect.set_options(timeout=TIMEOUT_SECONDS * 250)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    work = tmp_path_factory.mktemp("server")
    publish_model(work)
    with start_server(work) as server:
        yield server


@pytest.fixture
def page(browser, server):  # noqa: F811
    """A page that must request nothing from another origin, and neither raise nor violate its CSP."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
        page.on("request", lambda r: r.url.startswith((server.url, "data:")) or errors.append(r.url))
        page.goto(server.page_url)
        expect(page.locator("#model")).to_contain_text(server.get_health()["model"])
        yield page
        assert page.evaluate("window.hacked") is None
        assert errors == []


def get_option_labels(page):
    return page.get_by_role("option").locator("bdi")


def get_chip_labels(page):
    return page.locator("#chips bdi")


def get_combobox(page):
    return page.get_by_role("combobox", name="Tags")


def enter_tags(page, user, text):
    page.get_by_label("User").fill(user)
    get_combobox(page).press_sequentially(text)


def test_a_photo_is_tagged_and_saved_by_keyboard_alone(page, server):
    keyboard, combobox = page.keyboard, get_combobox(page)
    assert page.url == server.url
    keyboard.type("ana")
    keyboard.press("Tab")
    keyboard.type("At the coast")
    for _ in range(20):
        keyboard.press("Tab")
        if combobox.evaluate("element => element === document.activeElement"):
            break
    keyboard.type("Beach,su")
    expect(get_option_labels(page)).to_have_text(["sun"])
    expect(page.get_by_role("option")).to_contain_text("on one of your latest photos")
    keyboard.press("Escape")
    expect(combobox).to_have_attribute("aria-expanded", "false")
    keyboard.press("ArrowDown")
    expect(combobox).to_have_attribute("aria-expanded", "true")
    keyboard.press("ArrowDown")
    active_id = page.get_by_role("option", selected=True).get_attribute("id")
    expect(combobox).to_have_attribute("aria-activedescendant", active_id)
    keyboard.type("\nLisbon 2026\nbeach\nmistake\n")
    keyboard.press("Backspace")
    expect(get_chip_labels(page)).to_have_text(["Beach", "sun", "Lisbon 2026"])

    accepted_count = server.get_metric("tagspark_accepted_tags_total")
    keyboard.press("Control+Enter")
    expect(page.get_by_label("Title")).to_be_focused()
    expect(page.get_by_label("Title")).to_have_value("")
    expect(get_chip_labels(page)).to_have_count(0)
    assert server.get_metric("tagspark_accepted_tags_total") == accepted_count + 1
    combobox.press_sequentially("beach,li")
    expect(get_option_labels(page)).to_have_text(["Lisbon 2026"])
    page.get_by_role("button", name="Delete At the coast").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Deleted.")
    assert "lisbon2026" not in server.suggest_tags("ana", ["beach"])


def test_the_context_is_sent(page):
    expected = {"title": "Sea", "taken_at": "2024-07-14T18:30", "latitude": 38.7, "longitude": -9.1}
    for label, value in zip(("Title", "Time taken", "Latitude", "Longitude"), expected.values(), strict=True):
        page.get_by_label(label).fill(str(value))
    with page.expect_response(lambda response: '"prefix":"x"' in response.request.post_data) as query:
        enter_tags(page, "dee", "x")
    with page.expect_response(lambda response: response.request.method == "PUT") as save:
        page.get_by_role("button", name="Save").click()
    for response in query.value, save.value:
        assert response.ok and expected.items() <= response.request.post_data_json.items()


def test_markup_stays_text(page):
    page.get_by_label("Title").fill(MARKUP)
    page.get_by_label("User").fill(MARKUP)
    get_combobox(page).fill(f"beach,{MARKUP},")
    expect(get_chip_labels(page)).to_have_text(["beach", MARKUP])
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#saved li > *")).to_have_text([MARKUP, f"{MARKUP}: beach, {MARKUP}", "Delete"])
    get_combobox(page).fill("beach,img")
    expect(get_option_labels(page)).to_have_text([MARKUP])
    page.get_by_role("option").click()
    expect(get_chip_labels(page)).to_have_text(["beach", MARKUP])
    assert page.locator("img").count() == 0


def test_a_stale_reply_is_never_shown(page):
    enter_tags(page, "ben", "beach,ben")
    expect(get_option_labels(page)).to_have_text(["benonly"])
    # This `fetch` ignores aborts, and delivers each reply only when the test releases it.
    page.evaluate(
        """() => {
            const send = window.fetch;
            window.releases = [];
            window.fetch = async (path, options) => {
                const reply = await (await send(path, { ...options, signal: null })).json();
                await new Promise((resolve) => window.releases.push(resolve));
                return { status: 200, ok: true, json: async () => reply };
            };
        }"""
    )
    get_combobox(page).fill("sa")
    assert page.get_by_role("option").count() == 0
    wait_until(lambda: page.evaluate("releases.length") == 1)
    get_combobox(page).fill("se")
    wait_until(lambda: page.evaluate("releases.length") == 2)
    for index in 1, 0:
        page.evaluate(f"releases[{index}]()")
        assert get_option_labels(page).all_text_contents() == ["sea"]


def test_a_failed_save_keeps_the_form(page):
    enter_tags(page, "dee", "one,two,")
    page.get_by_label("Latitude").fill("10")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_have_text(re.compile("Not saved: .*longitude"))
    expect(get_chip_labels(page)).to_have_text(["one", "two"])


def test_the_page_asks_for_a_missing_token(page, server):
    page.evaluate("sessionStorage.clear()")
    page.reload()
    enter_tags(page, "cy", "beach,cy")
    expect(page.get_by_role("alert")).to_contain_text("TAGSPARK_TOKEN")
    page.get_by_label("Token").fill(server.token)
    expect(get_option_labels(page)).to_have_text(["cyonly"])
    expect(page.locator("#error")).to_be_empty()


def test_the_page_fits_a_phone_and_follows_dark_mode(page):
    def get_red_channels():
        colors = page.evaluate(
            "(({color, backgroundColor}) => [color, backgroundColor])(getComputedStyle(document.body))"
        )
        return [int(re.search(r"\d+", color)[0]) for color in colors]

    page.set_viewport_size({"width": 320, "height": 640})
    enter_tags(page, "ben", "beach,")
    get_combobox(page).fill(f"{'w' * 200},")
    expect(page.get_by_role("option").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    text, background = get_red_channels()
    assert background - text > 150
    page.emulate_media(color_scheme="dark")
    text, background = get_red_channels()
    assert text - background > 150
