"""The scripted model of each page that is marked `scripted`.

An answer is made from what the request holds, so a page whose plan does not pass it on gets a wrong one.
"""

import json
import re

from harness.provider import Answer


def _text(call, role):
    return "\n".join(message["content"] or "" for message in call.body["messages"] if message["role"] == role)


def _use(tool, **arguments):
    return Answer("", tool_calls=[{"name": tool, "arguments": arguments}])


def _shop(call):
    last = call.body["messages"][-1]
    if "tea expert" in _text(call, "system"):
        return Answer("Use water at 80 °C.")
    if last["role"] == "tool":
        order = re.search(r"\w+pot|\w+ tea", last["content"])
        return Answer(
            f"Your {order[0]} was delivered." if "delivered" in last["content"] else last["content"]
        )
    if day := re.search(r"\d{4}-\d\d-\d\d", last["content"]):
        return _use("days_until", day=day[0])
    if number := re.search(r"A\d+", last["content"]):
        return _use("refund" if "Refund" in last["content"] else "find_order", number=number[0])
    return _use("ask_expert", input=last["content"])


def _librarian(call):
    last = call.body["messages"][-1]
    if last["content"] == "Thank you!":
        return Answer("You are welcome.")
    if last["role"] == "user":
        return _use("memory_search", query=last["content"])
    book = re.search(r"borrowed: (.*)", _text(call, "system"))[1]
    rule = re.search(r"twice[^.]*", last["content"])[0]
    return Answer(f"Yes. You can renew {book} {rule}.")


def _verdict(claim):
    ending = claim["text"].split()[-1]
    passage = next((index for index, text in enumerate(claim["passages"]) if ending in text), None)
    return {"supported": passage is not None, "passage": passage}


def _research_team(call):
    prompt, asked = _text(call, "system"), _text(call, "user")
    if prompt.startswith("Search"):
        if not (found := _text(call, "tool")):
            return _use("memory_search", query=asked)
        if "warranty" in asked:
            return Answer(f"Its warranty {re.search(r'lasts [^.]*', found)[0]}.")
        return Answer(re.search(r"The Acme kettle is made[^.]*\.", found)[0])
    if prompt.startswith("Join"):
        return Answer(" ".join([*json.loads(asked), "Customers love it."]))
    return Answer(json.dumps({"verdicts": [_verdict(claim) for claim in json.loads(asked)["claims"]]}))


MODELS = {
    "docs/tutorial.md": _shop,
    "docs/guides/assistant.md": _librarian,
    "docs/guides/research-team.md": _research_team,
}
