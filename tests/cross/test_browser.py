"""The demo page in a real browser, opened as a file, with a visitor who draws."""

import math
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

PAGE = Path(__file__).parents[2] / "build/cross/wasm/demo/index.html"


@pytest.fixture
def browser():
    driver = shutil.which("chromedriver")
    assert driver, "there is no chromedriver; install Debian's chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--window-size=1000,900"):  # the sandbox cannot start in a container
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def draw(browser, shape, size):
    circle = [(size * math.cos(turn / 2), size * math.sin(turn / 2)) for turn in range(14)]
    strokes = {"circle": [circle], "cross": [[(-size, -size), (size, size)], [(size, -size), (-size, size)]]}
    pad, actions = browser.find_element("id", "pad"), ActionChains(browser, duration=0)
    for first, *rest in strokes[shape]:
        actions.move_to_element_with_offset(pad, *first).click_and_hold()
        for point in rest:
            actions.move_to_element_with_offset(pad, *point)
        actions.release()
    actions.perform()


def test_it_learns_what_the_visitor_draws(browser):
    def wait_for(name, holds):
        WebDriverWait(browser, 60, 0.05).until(lambda _: holds(browser.find_element("id", name).text))

    browser.get(PAGE.as_uri())
    wait_for("status", lambda text: "Ready" in text)
    rows = browser.find_elements("css selector", "#classes tr")
    rows[1].find_element("tag name", "input").send_keys(" <b>!")
    for size in (70, 100):
        for row, shape in zip(rows, ("circle", "cross"), strict=False):
            draw(browser, shape, size)
            row.find_element("tag name", "button").click()
    wait_for("status", lambda text: text.startswith("Step") and int(text.split()[1]) >= 60)
    for shape, name in {"cross": "cross <b>!", "circle": "circle"}.items():
        draw(browser, shape, 85)
        wait_for("guess", lambda text, name=name: text == f"This looks like: {name}")
        browser.find_element("id", "clear").click()
    assert browser.execute_script(
        "return element('curve').getContext('2d').getImageData(0, 0, 700, 160).data.some(Boolean)"
    )
    assert (
        browser.execute_script(
            "return performance.getEntriesByType('resource').filter(r => !r.name.startsWith('blob:'))"
        )
        == []
    )
    assert browser.get_log("browser") == []
