"""The morning report, on two days. Only the model is scripted."""

import json
import re
import shutil
import sys
from pathlib import Path

from harness.environment import ROOT
from harness.provider import Answer
from harness.waiting import PATIENCE, until

from ripieno import Client

QUESTION = "What is the Acme kettle made of?"
FACT, GUESS = "Acme builds its kettle from steel.", "The Acme kettle is a luxury product."
REWORDED = "Acme sells this kettle as a luxury item."
NEWS = "A copper model is coming."


class Model:
    """On its first day the researcher adds a guess. Later it only passes on what its search has found."""

    def __init__(self):
        self.searches = []

    def __call__(self, call):
        prompt, *_, last = [message["content"] for message in call.body["messages"]]
        if prompt.startswith("Write a short report"):
            return Answer(" ".join(json.loads(last)).replace(GUESS, REWORDED))
        if not prompt.startswith("Answer the question"):
            return Answer(
                json.dumps({"verdicts": [self.judge(**claim) for claim in json.loads(last)["claims"]]})
            )
        if call.body["messages"][-1]["role"] != "tool":
            return Answer("", tool_calls=[{"name": "memory_search", "arguments": {"query": last}}])
        hits = {hit["key"]: hit["text"] for hit in json.loads(last)["hits"]}
        self.searches.append(hits)
        notes = [text for key, text in hits.items() if key.startswith("notes/")]
        return Answer(f"{notes[0]} {NEWS}" if notes else f"{FACT} {GUESS}")

    @staticmethod
    def judge(text, passages):
        """Believes any passage with the sentence's key word, so it would believe the note of a guess."""
        [word] = re.findall("steel|luxury|copper", text)
        found = next((index for index, passage in enumerate(passages) if word in passage), None)
        return {"supported": found is not None, "passage": found}


def test_a_guess_is_still_marked_two_agents_and_a_task_later(rig):
    model, documents = Model(), rig.directory / "documents"
    shutil.copytree(ROOT / "examples/research/documents", documents)
    server = rig.server(rig.provider(model).config())
    command = [sys.executable, "-m", "examples.research", documents, rig.directory / "reports"]
    rig.process(*command, cwd=ROOT, env=server.client_env)
    client = rig.enter_context(Client(server.address))
    [trigger] = until(client.triggers, "the plan to be stored")
    assert trigger.cron == "0 7 * * *"

    def morning():
        task = client.submit("research", {"questions": [QUESTION]})
        return task, task.result(PATIENCE)

    first, monday = morning()
    (documents / "news.md").write_text("Acme will make a kettle of copper.")
    (documents / "reviews.md").unlink()
    second, tuesday = morning()

    assert (len(monday["changed"]), tuesday["changed"]) == (3, ["documents/news.md"])
    assert ["documents/reviews.md" in hits for hits in model.searches] == [True, False]
    assert model.searches[1][f"notes/{QUESTION}"] == f"{FACT} {GUESS}"
    assert tuesday["unsupported"] == [REWORDED]
    report = Path(tuesday["report"]).read_text("utf-8")
    assert f"{FACT}[^1] {REWORDED} **[unsupported]** {NEWS}[^2]" in report
    assert re.search(r"\[\^1\]: .*manual\.md.*made of steel", report), report
    assert re.search(r"\[\^2\]: .*news\.md.*kettle of copper", report), report
    origins = [(hop.task_id, hop.author) for hop in second.trace("write", find=REWORDED).hops if hop.origin]
    assert (first.id, "researcher") in origins
