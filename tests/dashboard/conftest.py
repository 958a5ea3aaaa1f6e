import contextlib
from collections.abc import Iterator
from typing import Any

import pytest
from harness.browser import chromium
from harness.rig import Rig
from harness.waiting import PATIENCE
from playwright.sync_api import Browser, Page

from dashboard.browsing import Site, Visit


@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(shared_rig: Rig) -> Site:
    return Site.start(shared_rig)


@pytest.fixture
def visit(browser: Browser, request: pytest.FixtureRequest) -> Iterator[Visit]:
    """Its pages must end with no uncaught error, no breach of the policy and no request elsewhere."""
    faults: list[object] = []

    def open_tab(place: str, who: str = "admin", **options: Any) -> Page:
        if "://" not in place:
            site: Site = request.getfixturevalue("site")
            stored = [{"name": "ripieno.key", "value": site.keys[who]}] if who else []
            options["storage_state"] = {"origins": [{"origin": site.server.url, "localStorage": stored}]}
            place = f"{site.server.url}/#/{place}"
        usual = {"viewport": {"width": 1400, "height": 900}, "reduced_motion": "reduce", "locale": "en-US"}
        context = contexts.enter_context(browser.new_context(**usual | options))
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: faults.append(dialog))
        context.on("console", lambda line: is_breach(line.text) and faults.append(line.text))
        context.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        page = context.new_page()
        page.goto(place)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_tab
    assert faults == []


def is_breach(message: str) -> bool:
    return "Policy" in message or "Trusted" in message
