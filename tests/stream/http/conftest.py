import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS)
        yield chromium
        await chromium.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Yield a tab in which a script error, a dialog or a CSP violation fails the test."""
    errors = []

    def record_console_error(message):
        # An unknown listener is a 404, which the browser logs.
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    async with await browser.new_context(reduced_motion="reduce") as context:
        tab = await context.new_page()
        tab.on("console", record_console_error)
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("dialog", lambda dialog: errors.append(dialog))
        yield tab
    assert not errors
