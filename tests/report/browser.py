"""Headless Chromium, driven through chromedriver on loopback."""

import json
import os
import re
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


class Browser:
    def __init__(self, port, chromium):
        self.port, self.session = port, "/session"
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        capabilities = {
            "goog:chromeOptions": {"binary": chromium, "args": FLAGS + ["--no-sandbox"] * as_root},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        }
        self.session += "/" + self.call("", capabilities={"alwaysMatch": capabilities})["sessionId"]

    def call(self, path, method="POST", **body):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, self.session + path, json.dumps(body))
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def open(self, path):
        """What the page wrote to the console, and what else it asked for."""
        self.call("/se/log", type="performance")
        self.call("/url", url=path.as_uri())
        events = [
            json.loads(entry["message"])["message"] for entry in self.call("/se/log", type="performance")
        ]
        asked = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
        others = [url for url in asked if url != path.as_uri() and not url.startswith("data:")]
        return [entry["message"] for entry in self.call("/se/log", type="browser")], others

    def resize(self, width):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)

    def value(self, expression):
        return self.call("/execute/sync", script=f"return {expression}", args=[])


@contextmanager
def started(chromedriver, chromium):
    with subprocess.Popen([chromedriver, "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(int(port), chromium)
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            driver.terminate()
