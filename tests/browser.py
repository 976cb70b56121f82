"""Opens pages in the Chromium that is on PATH, and fails a test whose page misbehaves."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
MARKUP = "</title><img src=x onerror=alert(1)><b>&amp;\"'"  # what must stay text wherever a user can put it

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_PATIENCE_MS = 120_000


@contextmanager
def opened(address, refusals=()):
    """A Playwright page at a URL or a file.

    An uncaught exception, a console error, a native dialog or a request to anywhere else fails the test, and such a
    request is not sent. `refusals` are the HTTP statuses and network errors that the test provokes.
    """
    if isinstance(address, Path):
        address = home = address.as_uri()
    else:
        home = "{0.scheme}://{0.netloc}/".format(urlsplit(address))
    faults = []

    def logged(message):
        is_provoked = message.text.startswith("Failed to load") and any(str(own) in message.text for own in refusals)
        if message.type == "error" and not is_provoked:
            faults.append(f"console: {message.text} {message.location['url']}")

    def left(route):
        faults.append(f"request: {route.request.url}")
        route.abort()

    def asked(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as browser:
        context = browser.new_context(viewport=WIDE, locale="en-US", reduced_motion="reduce")
        context.set_default_timeout(_PATIENCE_MS)
        expect.set_options(timeout=_PATIENCE_MS)
        context.route(lambda url: not url.startswith(home), left)
        context.on("console", logged)
        context.on("dialog", asked)
        context.on("weberror", lambda failure: faults.append(f"exception: {failure.error.stack}"))
        page = context.new_page()
        page.goto(address)
        try:
            yield page
        except Exception as error:
            error.add_note("\n".join(faults))
            raise
    assert not faults, "\n".join(faults)


def check_layout(page, name):
    """Nothing pushes the page sideways, wide or narrow. Screenshots go to the folder in WHERRY_SCREENSHOTS, if set."""
    for size in (NARROW, WIDE):
        page.set_viewport_size(size)
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        if folder := os.environ.get("WHERRY_SCREENSHOTS"):
            page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=Path(folder) / f"{name}-{size['width']}.png", full_page=True)
        width = page.evaluate("document.documentElement.scrollWidth")
        assert width <= size["width"], f"{name} is {width} pixels wide on a screen of {size['width']}"
