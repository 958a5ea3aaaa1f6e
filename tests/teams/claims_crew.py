"""Agents for the tests of claims. They follow the task's metadata, which is no source."""

import json
import re
from typing import Any

from harness.crew import Crew, Desk

from ripieno import Context, Fatal, Task
from ripieno.patterns import ClaimsRequest, ClaimVerdict, ClaimVerdicts

MANUAL = {"title": "Kettle manual", "text": "The Acme kettle is made of steel. It boils water quickly."}
STEEL = "The Acme kettle is made of steel."
TRUE = "Acme builds its kettle from steel."
GUESS = "The Acme kettle is a luxury product."


def key_word(sentence: str) -> str:
    """The judge accepts a sentence if a passage has this."""
    return max(
        re.findall("steel|luxury|quickly|不锈钢|高端|weekdays|third", sentence), default="no such word"
    )


def make_crew() -> Crew:
    crew = Crew()

    def script(ctx: Context) -> dict[str, Any]:
        return json.loads(ctx.message.metadata["script"]).get(ctx.step.split(":")[0], {})

    @crew.agent
    async def author(ctx: Context, input: Any) -> Any:
        """Each attempt has an entry of `say`. Without one it says what it last read."""
        own, last = script(ctx), input
        for text, uri in own.get("cite", []):
            ctx.cite(text, uri)
        if "tool" in own:
            await ctx.tool("shed.shelf", {"query": own["tool"]})
        for layer, key in own.get("get", []):
            last = (await ctx.memory.get(key, layer=layer)).value
        if "search" in own:
            last = (await ctx.memory.search(own["search"]))[0].text
        for layer, key, value in own.get("put", []):
            await ctx.memory.put(key, last if value is None else value, layer=layer)
        if "call" in own:
            last = await ctx.call("echo", own["call"])
        return own["say"][: ctx.attempt][-1] if "say" in own else last

    @crew.agent
    async def checker(ctx: Context, input: ClaimsRequest) -> ClaimVerdicts:
        manner = script(ctx).get("judge")
        if manner == "held":
            await crew.gate(ctx.task_id)
        if manner == "broken":
            raise Fatal("out of order")
        verdicts = []
        for claim in input.claims:
            found = [index for index, text in enumerate(claim.passages) if key_word(claim.text) in text]
            verdicts.append(ClaimVerdict(bool(found), found[0] if found else None))
        wrong = {
            "credulous": [ClaimVerdict(True)] * len(verdicts),
            "too few": [ClaimVerdict(True, 0)] * (len(verdicts) - 1),
            "too many": [ClaimVerdict(True, 0)] * (len(verdicts) + 1),
            "too high": [ClaimVerdict(True, 99)] * len(verdicts),
            "negative": [ClaimVerdict(True, -1)] * len(verdicts),
        }
        return ClaimVerdicts(wrong.get(manner, verdicts))

    return crew


def start(desk: Desk, plan: str, input: Any = MANUAL, /, **script: dict[str, Any]) -> Task:
    """`script` has an entry for each step."""
    return desk.start(plan, input, metadata={"script": json.dumps(script)})


def alone(keys: str = "grounded: {judge: checker}", header: str = "") -> str:
    return f"""
        {header}
        steps:
          a: {{agent: author, input: "${{{{ input }}}}", backoff: 1ms, {keys}}}
        output: ${{{{ steps.a.output }}}}
    """


def verdicts(task: Task, step: str = "") -> dict[str, str]:
    task.result(30)
    return {claim.text: claim.verdict for claim in task.grounding(step).claims}


def marks(task: Task) -> list[str]:
    task.result(30)
    return task.info().unsupported
