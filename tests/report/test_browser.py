import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from relive.runs.report import write_report
from tests.report.helpers import MARKUP, write_run

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FLAGS = (
    "--headless --window-size=1280,1200 --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)


@pytest.fixture
def browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.arguments.extend(FLAGS.split())
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root with it.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def test_hover_zoom_and_hiding_work_and_text_stays_text(tmp_path, browser):
    write_run(tmp_path / "&lt;a'", [{"env_steps": x, "mean_return": 7, MARKUP: 1} for x in (0, 50, 100)], name=MARKUP)
    write_run(tmp_path / "b", [{"env_steps": x, "mean_return": x / 50 + 6, MARKUP: 2} for x in (0, 100)])
    page = write_report([tmp_path]).as_uri()
    browser.get(page)

    def wait_for(condition):
        return WebDriverWait(browser, 60, poll_frequency=0.1).until(lambda _: condition())

    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    def text_of(selector):
        return browser.execute_script("return document.querySelector(arguments[0])?.textContent", selector)

    wait_for(lambda: len(find(".scatterlayer .trace")) == 4)
    assert MARKUP in [caption.text for caption in find("figcaption")]

    area = find(".nsewdrag")[0]
    webdriver.ActionChains(browser, duration=0).move_to_element(area).perform()
    hover = wait_for(lambda: text_of(".hovertext"))
    assert hover.replace(" ", "") == f"7 at 50 steps&lt;a': {MARKUP}".replace(" ", "")
    assert not find(".chart a:not(.modebar-btn), img")

    drag = webdriver.ActionChains(browser, duration=0).click_and_hold(area)
    drag.move_by_offset(40, 0).move_by_offset(40, 0).release().perform()
    wait_for(lambda: browser.execute_script("return document.querySelector('.chart').layout.xaxis.range[0]") > 45)

    find(".legend [data-run]")[0].click()
    wait_for(lambda: len(find(".scatterlayer .trace")) == 2)
    find(".legend input")[0].click()
    wait_for(lambda: len(find(".scatterlayer .trace")) == 4)

    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:")} == {page}
