"""A real browser."""

import contextlib
import shutil


@contextlib.contextmanager
def browser_at(path):
    """A page, which must raise no error and fetch nothing."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        page, errors, requests = browser.new_page(viewport={"width": 1024, "height": 400}), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert (errors, requests) == ([], [path.as_uri()])
