"""Real browsers, and a person at the review page in one of them."""

import os
import shlex
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from chrf_jax.cli import parser
from chrf_jax.data import splits
from chrf_jax.training.request import Request


def chromium(downloads):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in *flags.split(), "disable-component-update", "disable-sync":
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    preferences = {
        "download.default_directory": str(downloads),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def firefox(downloads):
    program, driver = shutil.which("firefox"), shutil.which("geckodriver")
    if not program or not driver:
        pytest.skip("needs firefox and geckodriver")
    downloads.mkdir(exist_ok=True)
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


BROWSERS = {"chromium": chromium, "firefox": firefox}


class ReviewPage:
    def __init__(self, driver, home):
        self.driver = driver
        self.home = home

    def open(self, folder):
        """Opens the page as if for the first time."""
        # A download from this second would have the next one's name.
        for earlier in self.home.glob("Downloads/*"):
            earlier.unlink()
        self.driver.set_window_size(1200, 900)
        self.driver.get((folder / "index.html").as_uri())
        if self.driver.execute_script("return localStorage.length"):
            self.driver.execute_script("localStorage.clear()")
            self.driver.refresh()
        # On a busy machine, a key that comes before the first frame may be lost.
        two_frames = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.driver.execute_async_script(two_frames)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.find(selector).get_attribute("textContent")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def card(self, place):
        card = f".card[data-place='{place}']"
        return {
            "path": self.find(f"{card} .picture").get_attribute("alt"),
            "state": self.text(f"{card} .state"),
            "suggested": "".join(self.texts(f"{card} .suggested .name")),
            "guesses": self.texts(f"{card} .name"),
            "similar": self.texts(f"{card} figcaption"),
        }

    def press(self, *keys, holding=None):
        actions = webdriver.ActionChains(self.driver)
        if holding:
            actions.key_down(holding).send_keys(*keys).key_up(holding).perform()
        else:
            actions.send_keys(*keys).perform()

    def wait_for(self, condition):
        return WebDriverWait(self.driver, 20, 0.05).until(lambda _: condition())

    def save(self):
        """Gives the files that the page says it has saved, once they are whole."""
        self.press("s")
        words = self.text("#what-was-saved").replace(". ", " ").split()
        saved = [self.home / "Downloads" / word for word in words if word.startswith("reviewed-")]
        # A file is there, and empty, while its download goes on.
        self.wait_for(lambda: all(file.exists() and file.stat().st_size for file in saved))
        return saved

    def paste(self):
        """Gives the page's commands to a shell, and returns the arguments that `chrf` gets."""
        script = "set -e; chrf() { printf '%q ' \"$@\"; }\n" + self.text("#command")
        shell = {"env": os.environ | {"HOME": str(self.home), "LC_ALL": "C.UTF-8"}, "text": True}
        return shlex.split(subprocess.check_output(["bash", "-c", script], **shell))

    def pasted_training_reads(self):
        flags = parser.parse(self.paste())
        return splits.opened(Request.of(flags.config, flags.overrides).data)
