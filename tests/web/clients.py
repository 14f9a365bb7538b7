"""Test clients: one for the HTTP API, and a page object for the browser."""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

FRAME_SIZE = (96, 72)
TIMEOUT_SECONDS = 120  # Long enough for a first run, which compiles the kernels.
_POLL_INTERVAL_SECONDS = 0.02


def wait_until(condition, sleep=time.sleep):
    """Poll `condition()` until it is true, and fail after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT_SECONDS} s"
        sleep(_POLL_INTERVAL_SECONDS)


def write_uniform_burst(directory, color):
    """Create `directory` with two frames of one color, and return it."""
    directory.mkdir(parents=True)
    for frame_index in range(2):
        Image.new("RGB", FRAME_SIZE, color).save(directory / f"{frame_index}.png")
    return directory


def read_option(command, name):
    """Return the comma-separated numbers of the option `--name` in `command`."""
    return [float(text) for text in re.search(rf"--{name}=(\S+)", command)[1].split(",")]


class ApiClient:
    """Calls the HTTP API as the page does. A session is identified by its relative URL."""

    def __init__(self, http_client):
        self.http = http_client

    def create_session(self, **fields):
        """Create a session and return its URL."""
        response = self.http.post("api/sessions", json={"source_type": "upload", **fields})
        return f"api/sessions/{response.json()['id']}"

    def upload_file(self, session_url, name, content, collection="frames"):
        """Upload `content` and return the response."""
        return self.http.put(f"{session_url}/{collection}", params={"name": name}, content=content)

    def open_files(self, paths):
        """Upload `paths` to a new session, open them as a burst, and return the session's URL."""
        session_url = self.create_session()
        for path in paths:
            self.upload_file(session_url, path.name, path.read_bytes()).raise_for_status()
        assert "result" in self.run_job(session_url, "open")
        return session_url

    def run_job(self, session_url, job_name, **body):
        """Run a job and return the last line of its response, which has a `result` or an `error`."""
        return json.loads(self.http.post(f"{session_url}/{job_name}", json=body).text.splitlines()[-1])


class BrowserPage:
    """Page object for one browser tab. `tab["id"]` is the locator of the element with that ID.

    Attributes:
        errors: Uncaught exceptions, Content Security Policy violations and cross-origin request URLs.
    """

    def __init__(self, page, url):
        self.page, self.errors = page, []
        allowed_prefixes = (url.rsplit("/", 2)[0] + "/", "data:")

        def check_request(request):
            if not request.url.startswith(allowed_prefixes):
                self.errors.append(request.url)

        def check_console_message(message):
            if "Content Security Policy" in message.text:
                self.errors.append(message.text)

        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", check_request)
        page.on("console", check_console_message)
        self._devtools = page.context.new_cdp_session(page)
        page.goto(url)
        page.wait_for_selector("body[data-view]")

    def __getitem__(self, element_id):
        return self.page.locator(f"#{element_id}")

    def drop_paths(self, *paths):
        """Drop files or directories on the page, as a file manager does."""
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for event_type in ("dragEnter", "dragOver", "drop"):
            event = {"type": event_type, "x": 200, "y": 200, "data": data}
            self._devtools.send("Input.dispatchDragEvent", event)

    def open_paths(self, *paths, method=None):
        """Drop `paths`, wait until the burst is open, and select `method` if one is given."""
        self.drop_paths(*paths)
        expect(self["burst-name"]).to_contain_text(paths[0].name)
        expect(self["frame-canvas"]).to_be_visible()
        if method:
            self["method"].select_option(method)

    def map_to_page(self, x, y):
        """Convert frame pixels to page coordinates, for a `FRAME_SIZE` frame that is fitted to the canvas."""
        width, height = FRAME_SIZE
        canvas = self["frame-canvas"].bounding_box()
        zoom = min(canvas["width"] / width, canvas["height"] / height)
        return (
            canvas["x"] + canvas["width"] / 2 + (x - width / 2) * zoom,
            canvas["y"] + canvas["height"] / 2 + (y - height / 2) * zoom,
        )

    def click_frame(self, x, y):
        """Click at a position in frame pixels."""
        self.page.mouse.click(*self.map_to_page(x, y))

    def draw_box(self, x, y, width, height):
        """Drag a box, in frame pixels."""
        self.drag_mouse(self.map_to_page(x, y), self.map_to_page(x + width, y + height))

    def set_reference(self, frame_index):
        """Display a frame, make it the reference, and wait for the plan."""
        self["frame-slider"].fill(str(frame_index))
        self["set-reference"].dispatch_event("click")  # It is disabled if that frame is the reference.
        expect(self["film-strip"].locator("[data-status=reference] b")).to_have_text(str(frame_index))

    def record_jobs(self):
        """Return a list to which the last path segment of each later POST request is appended."""
        job_names = []
        self.page.on(
            "request",
            lambda request: request.method == "POST" and job_names.append(request.url.split("/")[-1]),
        )
        return job_names

    @contextmanager
    def hold_jobs(self, job_name):
        """Keep the requests for a job from the server until the block ends, and yield the list of them."""
        routes, is_holding = [], True
        self.page.route(
            f"**/{job_name}", lambda route: routes.append(route) if is_holding else route.fallback()
        )
        yield routes
        is_holding = False
        for route in routes:
            route.fallback()

    def drag_mouse(self, start, end):
        """Drag with the primary button between two points in page coordinates."""
        mouse = self.page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=3)
        mouse.up()

    def send_touch_gesture(self, *steps):
        """Send a touch gesture. Each step lists every finger's position in frame pixels."""
        for step_index, positions in enumerate([*steps, []]):
            page_points = [self.map_to_page(*position) for position in positions]
            touch_points = [{"x": x, "y": y, "id": touch_id} for touch_id, (x, y) in enumerate(page_points)]
            event_type = "touchEnd" if not positions else "touchMove" if step_index else "touchStart"
            self._devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})

    def wait_until(self, condition):
        """Poll `condition()` until it is true, while Playwright continues to dispatch events."""
        wait_until(condition, sleep=lambda seconds: self.page.wait_for_timeout(seconds * 1000))

    def wait_for_result(self, *expected_arguments):
        """Wait for a final result whose command contains each of `expected_arguments`."""
        for argument in expected_arguments:
            expect(self["command"]).to_contain_text(argument)
        expect(self["result"]).to_have_attribute("data-state", "done")

    def read_pixel(self, canvas_id, x_fraction=0.5, y_fraction=0.5):
        """Return a canvas's (red, green, blue) at a relative position, after the next animation frame."""
        script = """async (canvas, [x, y]) => {
            await new Promise(requestAnimationFrame);
            return [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
        }"""
        return tuple(self[canvas_id].evaluate(script, [x_fraction, y_fraction])[:3])

    def download_file(self, element_id):
        """Click an element, and return the name and the content of the download that it starts."""
        with self.page.expect_download() as download_info:
            self[element_id].click()
        download = download_info.value
        return download.suggested_filename, Path(download.path()).read_bytes()
