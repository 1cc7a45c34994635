"""The machine's own Chromium, without a window."""

import shutil
from contextlib import ExitStack
from typing import Any

from playwright.sync_api import Page, sync_playwright

from .binaries import ProgramError
from .hub import Hub
from .service import Service

PHONE, LAPTOP = {"width": 375, "height": 700}, {"width": 1280, "height": 800}
_STAY_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Browser(Service):
    def log_in(self, hub: Hub, user: str, **options: Any) -> Page:
        """Returns their home page. `options` are those of a Playwright context."""
        page = self._browser.new_context(base_url=hub.url, **options).new_page()
        page.goto("/hub/login?next=/hub/home")
        page.fill("[name=username]", user)
        page.fill("[name=password]", hub.password)
        page.click("#login_submit")
        page.wait_for_url("**/hub/home")
        return page

    def _start(self, cleanup: ExitStack) -> None:
        if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
            raise ProgramError("Install Chromium, as with: apt-get install chromium")
        chromium = cleanup.enter_context(sync_playwright()).chromium
        self._browser = chromium.launch(executable_path=program, args=_STAY_OFFLINE)
        cleanup.callback(self._browser.close)


def overflow(page: Page) -> int:
    """By how many pixels the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth - window.innerWidth")
