"""The passages behind a value of knowledge belong to the task that wrote it."""

import json
import textwrap

from harness.crew import output

from ripieno import Client
from tests.security.cast import WITH_KEYS, create_key
from tests.teams.claims_crew import GUESS, MANUAL, STEEL, TRUE, make_crew, verdicts

PLAN = """
    name: notes
    memory: {knowledge: {space: shared, writers: [author]}}
    steps:
      a: {agent: author, input: "${{ input }}", grounded: {judge: checker}}
      b: {agent: author, input: "${{ steps.a.output }}"}
    output: ${{ steps.b.output }}
"""
WRITE = {"a": {"say": [f"{TRUE} {GUESS}"]}, "b": {"put": [["knowledge", "notes", None]]}}
READ = {"a": {"say": [None]}, "b": {"get": [["knowledge", "notes"]]}}


def test_another_key_gets_the_marks_but_no_passage_and_erasing_leaves_neither(rig):
    server = rig.server(env=WITH_KEYS)
    rig.enter_context(make_crew().serving(server))
    server.cli("plan", "put", rig.write("notes.yaml", textwrap.dedent(PLAN)))
    ada, bob = (
        rig.enter_context(Client(server.address, create_key(server, name, "client"))) for name in "ab"
    )
    writer = ada.submit("notes", MANUAL, metadata={"script": json.dumps(WRITE)})
    output(writer)

    own, other = (
        client.submit("notes", None, metadata={"script": json.dumps(READ)}) for client in (ada, bob)
    )

    assert verdicts(own) == {TRUE: "supported", GUESS: "unsupported"}
    assert STEEL in own.report() and writer.id in {hop.task_id for hop in own.trace().hops}
    assert verdicts(other) == {GUESS: "unsupported"}
    assert STEEL not in other.report() and {hop.task_id for hop in other.trace().hops} == {""}

    def stored() -> bytes:
        return b"".join(bytes(findings) for (findings,) in rig.store.sql("SELECT findings FROM knowledge"))

    assert STEEL.encode() in stored()
    server.cli("audit", "erase", writer.id)
    assert stored() == b""
