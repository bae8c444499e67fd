"""A headless Chromium that can reach nothing but loopback."""

import shutil

import pytest
from selenium import webdriver


@pytest.fixture(scope="session")
def chromium():
    driver = shutil.which("chromedriver")
    assert driver, "chromedriver is not installed: run `make test-page`"
    options = webdriver.ChromeOptions()
    for flag in [
        "--headless",
        "--no-sandbox",  # which root cannot have
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
