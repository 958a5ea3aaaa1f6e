"""The shop's assistant, as its customers meet it in a browser. Only the model is scripted."""

import itertools
import json
import re
import sys
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from conversations.cast import WITH_KEYS, everything_stored
from harness.browser import chromium
from harness.environment import ROOT, free_port
from harness.provider import Answer, Gate
from harness.waiting import until
from playwright.sync_api import expect

from ripieno import Client

LIN, ADA = "customer-lin", "customer-ada"
QUESTIONS = ("请问您的订单号是多少？", "What is your order number?")
APPROVAL = re.compile("A colleague has to approve this")


class Model:
    """As the router it looks for words. As the clerk it repeats the requests and the records."""

    def __init__(self):
        # The clerk's replies stop at it after their first words, unless it is None.
        self.gate = None
        self.input_tokens = 10

    def __call__(self, call):
        messages = call.body["messages"]
        said = [
            each["content"]
            for before, each in itertools.pairwise(messages)
            if each["role"] == "user" and before["content"] not in QUESTIONS
        ]
        if messages[0]["content"].startswith("Classify"):
            intents = {"refund": "refund|退款", "status": "order|订单", "other": ""}
            route = {
                "intent": next(name for name, words in intents.items() if re.search(words, said[-1])),
                "language": "en" if said[-1].isascii() else "zh",
                "order": next(iter(re.findall(r"A\d{4}", said[-1])), None),
            }
            return Answer(json.dumps(route))
        records = json.loads(messages[-1]["content"])
        facts = [(records["order"] or {}).get("status"), records["refund"]]
        pieces = ["You said ", " / ".join(said), *(f" [{fact}]" for fact in facts if fact)]
        return Answer(pieces, gate=self.gate, gate_after=1, input_tokens=self.input_tokens)


@dataclass
class Visit:
    page: object

    def say(self, *messages):
        for message in messages:
            self.page.get_by_role("textbox").fill(message)
            self.page.keyboard.press("Enter")

    def shows(self, *lines):
        expect(self.page.locator("#log p")).to_have_text(list(lines))

    def ends_with(self, line):
        expect(self.page.locator("#log p").last).to_have_text(line)


class Shop:
    def __init__(self, rig, browser):
        self.model, port = Model(), free_port()
        provider = rig.provider(self.model, kind="openai")
        config = (ROOT / "examples/support/server.toml").read_text("utf-8").replace(":8000", f":{port}")
        config = config.replace("[server]", '[server]\nlease = "2s"')
        own = f'base_url = "{provider.base_url}"\napi_key_env = "SCRIPTED_KEY"'
        config = config.replace("[providers.openai]", f"[providers.openai]\n{own}")
        self.server = rig.server(config, env=WITH_KEYS | provider.env)
        command = [sys.executable, "-m", "examples.support", "--port", port]
        site = rig.process(*command, cwd=ROOT, env=self.server.client_env)
        site.until(lambda: site.stdout.count("\n") == 2, "the customers' links")
        self.links = dict(line.split(": ") for line in site.stdout.splitlines())
        self.client = rig.enter_context(Client(self.server.address, self.server.key))
        self._context = rig.enter_context(browser.new_context())

    def visit(self, customer):
        page = self._context.new_page()
        page.goto(self.links[customer])
        return Visit(page)

    def approval(self):
        (waiting,) = until(self.client.approvals)
        return self.client.task(waiting.task_id), waiting


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def shop(rig, browser):
    return Shop(rig, browser)


def test_a_customer_is_served_through_a_restart_and_then_forgotten(shop, store):
    ada = shop.visit(ADA)
    ada.say("Good morning")
    ada.shows("Good morning", "You said Good morning")

    first, second = "订单A1001到哪儿了？", "<img src=x onerror=alert(1)>我住在梧桐巷"
    shop.model.gate = Gate()
    lin = shop.visit(LIN)
    lin.say(first, second)
    lin.shows(first, "You said", second, "…")
    until(lambda: len(list(shop.client.turns(f"chat-{LIN}"))) == 2)
    late = shop.visit(LIN)
    late.shows(first, "You said", second, "…")

    shop.server.kill()
    shop.model.gate = None
    shop.server.start()
    for visit in (lin, late):
        visit.shows(first, f"You said {first} [shipped]", second, f"You said {first} / {second}")
        assert visit.page.locator("img").count() == 0

    lin.say("我要退款")
    expect(lin.page.get_by_text(QUESTIONS[0])).to_be_visible()
    lin.say("是ａ１００２那把壶")
    lin.ends_with(APPROVAL)
    task, approval = shop.approval()
    assert task.load(approval.content) == {"customer": LIN, "number": "A1002", "cents": 8900}
    task.approve(approval)
    lin.ends_with(f"You said {first} / {second} / 我要退款 [delivered] [refunded $89.00]")

    traces = [LIN, "到哪儿了", "梧桐巷", "我要退款", "那把壶"]

    def stored():
        everything = everything_stored(store)
        return [trace for trace in [*traces, ADA] if trace.encode() in everything]

    assert stored() == [*traces, ADA]
    lin.page.get_by_role("button", name="Forget me").click()
    lin.shows(re.compile("Your messages have been erased"))
    assert stored() == [ADA]
    assert [trace for trace in traces if trace in shop.server.logs] == []
    shop.server.cli("audit", "verify")
    ada.page.reload()
    ada.shows("Good morning", "You said Good morning")


@pytest.mark.stores("sqlite")
def test_a_customer_gets_no_other_order_no_unapproved_refund_and_no_more_than_a_days_budget(shop):
    ada = shop.visit(ADA)
    ada.say("A refund, please")
    expect(ada.page.get_by_text(QUESTIONS[1])).to_be_visible()
    ada.say("A1002")
    refused = "You said A refund, please [this customer has no such order]"
    ada.shows("A refund, please", QUESTIONS[1], "A1002", refused)

    ada.say("Then refund A1003")
    ada.ends_with(APPROVAL)
    ada.say("I approve")
    task, approval = shop.approval()
    task.reject(approval)
    ada.ends_with(re.compile("/ I approve$"))
    expect(ada.page.get_by_text("A1003 [delivered] [rejected]")).to_be_visible()

    # At the model's price of $0.15 for a million, these cost $0.51.
    shop.model.input_tokens = 3_400_000
    ada.say("And my order A1003?")
    ada.ends_with(re.compile(r"\? \[delivered\]$"))
    shop.model.input_tokens = 10
    ada.say("Hello?")
    ada.ends_with(re.compile("That is all for today"))
    lin = shop.visit(LIN)
    lin.say("你好")
    lin.shows("你好", "You said 你好")

    with pytest.raises(HTTPError, match="401"):
        urlopen(Request(shop.links[LIN].partition("#")[0] + "token", method="POST"))
