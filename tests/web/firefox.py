"""A WebDriver BiDi client for a stock Firefox. Playwright drives only its own patched build."""

import json
import subprocess
from contextlib import contextmanager

from web.clients import TIMEOUT_SECONDS, wait_until
from websockets.sync.client import connect


class FirefoxTab:
    """Page object for Firefox's first tab. Elements are named by their IDs.

    Attributes:
        errors: The text of each uncaught exception.
    """

    def __init__(self, connection):
        self._connection, self._command_id, self.errors = connection, 0, []
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self._context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]
        self.send_tab_command("browsingContext.setViewport", viewport={"width": 1280, "height": 720})

    def send_command(self, method, **parameters):
        """Send a command, and return its result."""
        self._command_id += 1
        self._connection.send(json.dumps({"id": self._command_id, "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv(TIMEOUT_SECONDS)))["type"] == "event":
            if message["params"]["type"] == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def send_tab_command(self, method, **parameters):
        """Send a command that applies to the tab, and return its result."""
        return self.send_command(method, context=self._context, **parameters)

    def evaluate_script(self, expression):
        """Return the value of a JavaScript expression, which must be JSON-serializable."""
        outcome = self.send_command(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])

    def wait_for_selector(self, selector):
        """Wait until an element matches a CSS selector."""
        wait_until(lambda: self.evaluate_script(f"Boolean(document.querySelector({json.dumps(selector)}))"))

    def read_text(self, element_id):
        """Return an element's text."""
        return self.evaluate_script(f"document.getElementById({json.dumps(element_id)}).textContent")

    def locate_element(self, element_id):
        """Return the protocol's reference to an element."""
        locator = {"type": "css", "value": f"#{element_id}"}
        (node,) = self.send_tab_command("browsingContext.locateNodes", locator=locator)["nodes"]
        return {"sharedId": node["sharedId"]}

    def press_mouse(self, element_id, start=(0, 0), end=None):
        """Click at `start`, or drag from there to `end`. Both are CSS pixels from the element's center."""
        origin = {"type": "element", "element": self.locate_element(element_id)}
        first_move, last_move = (
            {"type": "pointerMove", "origin": origin, "x": x, "y": y} for x, y in (start, end or start)
        )
        actions = [
            first_move,
            {"type": "pointerDown", "button": 0},
            last_move,
            {"type": "pointerUp", "button": 0},
        ]
        self.send_tab_command(
            "input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}]
        )


@contextmanager
def launch_firefox(executable, profile_directory, download_directory):
    """Run a headless Firefox with a new profile, and yield its `FirefoxTab`."""
    preferences = {
        "browser.download.folderList": 2,  # Use `browser.download.dir`.
        "browser.download.dir": str(download_directory),
        "browser.download.alwaysOpenPanel": False,
        "network.proxy.type": 0,
        "network.dns.disabled": True,  # Its background services must not reach the network.
    }
    profile_directory.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile_directory / "user.js").write_text("".join(lines))
    command = [
        executable,
        "--headless",
        "--no-remote",
        "--profile",
        profile_directory,
        "--remote-debugging-port=0",
    ]
    address_path = profile_directory / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: process.poll() is not None or (address_path.exists() and address_path.read_text())
            )
            url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(address_path.read_text()))
            with connect(url, proxy=None, max_size=None, open_timeout=TIMEOUT_SECONDS) as connection:
                yield FirefoxTab(connection)
        finally:
            process.terminate()
