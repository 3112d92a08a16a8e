"""Plays the game in a browser."""

import json
import re
import time

import numpy as np


def content(folder):
    text = (folder / "index.html").read_text("utf-8")
    return json.loads(re.search(r'id="game">(.*?)</script>', text)[1])


class Player:
    def __init__(self, browser, folder, downloads):
        self.browser, self.game, self.downloads = browser, content(folder), downloads
        browser.get((folder / "index.html").as_uri())

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def choices(self):
        return self.browser.find_elements("css selector", "#choices button")

    def press(self, *keys):
        from selenium.webdriver import ActionChains

        ActionChains(self.browser).send_keys(*keys).perform()

    def look(self):
        """Takes longer than a double press does."""
        time.sleep(0.6)

    def box(self):
        """The photo's left, top, width and height in the window."""
        script = "return [...document.querySelectorAll('image')].at(-1).getBoundingClientRect()"
        return np.array(
            [*map(self.browser.execute_script(script).get, ("x", "y", "width", "height"))]
        )

    def point_at(self, share, kind="mouse"):
        from selenium.webdriver.common.actions.action_builder import ActionBuilder
        from selenium.webdriver.common.actions.pointer_input import PointerInput

        actions, box = ActionBuilder(self.browser, PointerInput(kind, kind), duration=0), self.box()
        actions.pointer_action.move_to_location(*np.round(box[:2] + box[2:] * share)).click()
        actions.perform()

    def wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.browser, 20, 0.05).until(lambda _: condition())

    def save(self):
        self["save"].click()
        file = self.wait(lambda: [f for f in self.downloads.glob("game-*.csv") if f.stat().st_size])
        assert not self.browser.get_log("browser")
        return file[0]
