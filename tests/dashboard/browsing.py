"""A server with a key of each role, and the ways in which a test handles a page."""

from dataclasses import dataclass
from typing import Protocol

from harness.api import pb
from harness.provider import Provider
from harness.rig import Rig
from harness.server import Server
from harness.waiting import until
from playwright.sync_api import Locator, Page, Route

ADMIN = "an-admin-key-that-is-long-enough-to-use"
ROLES = {"ann": pb.ROLE_APPROVER, "bob": pb.ROLE_APPROVER, "app": pb.ROLE_CLIENT, "eve": pb.ROLE_VIEWER}


@dataclass
class Site:
    server: Server
    provider: Provider
    # The secrets, by the keys' names.
    keys: dict[str, str]

    @classmethod
    def start(cls, rig: Rig) -> "Site":
        provider = rig.provider()
        server = rig.server(provider.config(), env={"RIPIENO_ADMIN_KEY": ADMIN})
        keys = {name: server.api.CreateKey(name=name, role=role).secret for name, role in ROLES.items()}
        return cls(server, provider, {"admin": ADMIN, **keys})


class Visit(Protocol):
    def __call__(self, place: str, who: str = "admin", **options: object) -> Page:
        """`place` follows `#/`, or is a whole URL. With "" for `who`, nobody is signed in."""


def node(page: Page, status: str, step: str) -> Locator:
    return page.locator(f'.node.{status} > a[data-step="{step}"]')


def section(page: Page | Locator, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def button(page: Page | Locator, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def press(page: Page | Locator, name: str) -> None:
    button(page, name).click()


def follow(page: Page | Locator, name: str) -> None:
    page.get_by_role("link", name=name, exact=True).click()


def move(page: Page, place: str) -> None:
    """Goes to another view without loading the page again, and returns once the old one is gone."""
    script = """place => new Promise((resolve) => {
        const before = location.hash;
        addEventListener("hashchange", () => resolve(), {once: true});
        location.hash = `#/${place}`;
        if (location.hash === before) resolve();
    })"""
    page.evaluate(script, place)


def field(page: Page | Locator, label: str) -> Locator:
    return page.get_by_label(label, exact=True).and_(page.locator("input, textarea, select"))


def source(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Plan", exact=True)


def append(page: Page, text: str) -> None:
    """Types at the end of the plan in the editor."""
    source(page).press("Control+End")
    page.keyboard.insert_text(text)


def build_team(page: Page, name: str, asks_for: str, agent: str, instructions: str) -> None:
    """From the list of plans to the editor."""
    page.get_by_role("button", name="Build a team").click()
    field(page, "Team’s name").fill(name)
    field(page, "What it asks you for").fill(asks_for)
    field(page, "Agent’s name").fill(agent)
    field(page, "Instructions").fill(instructions)
    press(page, "Create")


def shown_task(page: Page) -> str:
    """Waits for a task's page, and returns its id."""
    page.wait_for_url("**/#/tasks/*")
    return page.url.rsplit("/", 1)[1].partition("?")[0]


def lose_reply(page: Page, method: str) -> None:
    """The next such call reaches the server, and its reply does not reach the page."""

    def drop(route: Route) -> None:
        route.fetch()
        route.abort()

    page.route(f"**/{method}", drop, times=1)


class Held:
    """Keeps the page's next such call from the server until `release`."""

    def __init__(self, page: Page, method: str) -> None:
        self._page = page
        self._routes: list[Route] = []
        page.route(f"**/{method}", lambda route: self._routes.append(route), times=1)

    def wait(self) -> None:
        # Playwright runs its handlers only during a call of its own.
        until(lambda: self._page.evaluate("true") and self._routes, "the page's call")

    def release(self) -> None:
        self.wait()
        self._routes[0].continue_()
