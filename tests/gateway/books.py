"""What the server says that calls have cost."""

import itertools

from harness.api import pb
from harness.waiting import until

from gateway.callers import ANONYMOUS


def cost(input_tokens, output_tokens):
    """One call at the prices of `Provider.config`."""
    nano_usd = input_tokens * 1000 + output_tokens * 2000
    return pb.Amount(tokens=input_tokens + output_tokens, nano_usd=nano_usd, calls=1)


NOTHING = pb.Amount()
# What the default `Answer` reports.
USUAL = cost(10, 5)


def logged(server, type, count=1):
    """Waits for the first `count` events of a type in the whole log."""
    return list(itertools.islice(server.watch(types=[type], from_start=True), count))


def ended_calls(server, count):
    return [event.call for event in logged(server, "call.ended", count)]


def ended_call(server):
    return ended_calls(server, 1)[0]


def budget(server, scope=ANONYMOUS):
    """An empty `Budget` for a scope that is not listed."""
    budgets = server.api.ListBudgets(page_size=1000).budgets
    return next((each for each in budgets if each.scope == scope), pb.Budget())


def spent(server, scope=ANONYMOUS):
    """What a scope has spent, once it holds nothing."""
    until(lambda: budget(server, scope).held == NOTHING, f"the holds of {scope} to be settled")
    return budget(server, scope).spent


def set_budget(server, scope=ANONYMOUS, **limit):
    server.api.SetBudget(scope=scope, limit=limit)
