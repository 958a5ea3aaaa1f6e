"""The tasks of the load. Their steps run on the harness's agents, which do what their input says.

Every output names its task, step and attempt, and every prompt its task, step and agent, so that the
checker can tell where each came from.
"""

import functools

from scripts.prose import prose, shuffled
from tests.chaos.evidence import Order, brief

AGENTS = ("quick", "slow", "talker", "miser", "effect")
# By language. Each is served in that one alone, as a journal is replayed by the code that wrote it.
LOOPERS = {"python": "python-looper", "go": "go-looper"}
# It takes the large inputs.
BULKY = "bulky"
LATECOMER = "latecomer"
LEASE = 1.5
SUSPEND_AFTER = 0.2
MAX_TOKENS = 20
LARGE, LARGEST = 200_000, 3_000_000

# A lost attempt uses up a retry, and no step should run out of them.
_RETRIES = 30
_SUCCEEDED, _CANCELLED, _EXHAUSTED = (
    ("succeeded", ""),
    ("cancelled", "cancelled"),
    ("failed", "budget_exhausted"),
)


def output_of(script, attempt):
    """What an agent returns for this input."""
    return script["outputs"][:attempt][-1]


def _script(task, step, **keys):
    return {"outputs": [f"{task}/{step}/{attempt}" for attempt in range(1, 2 * _RETRIES)], **keys}


def _step(agent, input, **keys):
    return {"agent": agent, "input": input, "retries": _RETRIES, "backoff": "2ms", **keys}


def _single(task, agent, script, *, step_keys=None, **order):
    steps = {"only": _step(agent, _script(task, "only", **script), **(step_keys or {}))}
    return Order(task, {"name": agent, "steps": steps}, steps=("only",), **order)


def _each(task, agent, scripts, *, step_keys=None, plan_keys=None, **order):
    names = tuple(f"each[{index}]" for index in range(len(scripts)))
    step = _step(agent, "${{ item }}", for_each="${{ input }}", **(step_keys or {}))
    plan = {"name": agent, "steps": {"each": step}, **(plan_keys or {})}
    items = [_script(task, name, **script) for name, script in zip(names, scripts, strict=True)]
    return Order(task, plan, items, steps=names, **order)


def _chats(task, agent, count, dice):
    # The pause after the call lets a fault lose an attempt that has paid for its reply.
    return [
        {
            "chat": {
                "text": f"{task} each[{index}] {agent}",
                "max_tokens": MAX_TOKENS,
                "stream": index % 2 == 0,
            },
            "sleep": dice.uniform(0, 0.4),
        }
        for index in range(count)
    ]


def chain(task, dice):
    names = tuple(f"s{index}" for index in range(dice.randint(2, 5)))
    reads = dict(zip(names[1:], names, strict=False))
    steps = {}
    for name in names:
        previous = {"previous": "${{ steps." + reads[name] + ".output }}"} if name in reads else {}
        steps[name] = _step("quick", _script(task, name, sleep=dice.uniform(0, 0.2), **previous))
    return Order(task, {"name": "chain", "steps": steps}, steps=names, reads=reads)


def fan_out(task, dice):
    scripts = [{"sleep": dice.uniform(0, 0.3)} for _ in range(dice.randint(3, 8))]
    return _each(task, "quick", scripts, step_keys={"concurrency": dice.randint(2, 8)})


def slow(task, dice):
    """Outlasts a freeze, so that a thawed worker comes back to attempts whose successors still run."""
    return _each(task, "slow", [{"sleep": dice.uniform(1, 2) * LEASE} for _ in range(3)])


def flaky(task, dice):
    return _single(task, "quick", {"fail": "not yet", "fail_until": dice.randint(1, 3)})


def doomed(task, dice):
    scripts = [{"sleep": 0.5}, {"sleep": dice.uniform(0, 0.6), "fail": "never", "fatal": True}]
    return _each(task, "quick", scripts, endings=(("failed", "agent_error"),))


def cancelled(task, dice):
    order = dice.choice([chain, fan_out, under_task_budget])(task, dice)
    order.endings += (_CANCELLED,)
    order.cancel_after = dice.uniform(0, 0.5)
    return order


def late(task, _dice):
    return _single(task, LATECOMER, {}, step_keys={"timeout": "1s"})


def under_task_budget(task, dice):
    limit = dice.choice([{"calls": dice.randint(2, 6)}, {"tokens": dice.randint(300, 900)}])
    scripts = _chats(task, "talker", 5, dice)
    endings = (_SUCCEEDED, _EXHAUSTED)
    return _each(task, "talker", scripts, plan_keys={"budget": limit}, budgets={"": limit}, endings=endings)


def under_step_budgets(task, dice):
    """Each element can pay for one call, so its second attempt must reuse the reply or fail."""
    limit = {"calls": 1}
    scripts = _chats(task, "talker", 3, dice)
    order = _each(task, "talker", scripts, step_keys={"budget": limit}, endings=(_SUCCEEDED, _EXHAUSTED))
    order.budgets = dict.fromkeys(order.steps, limit)
    return order


def under_agent_budget(task, dice):
    return _each(task, "miser", _chats(task, "miser", 3, dice), endings=(_SUCCEEDED, _EXHAUSTED))


def loop(task, dice, language):
    """Long enough to meet a fault. Its waits outlast `SUSPEND_AFTER`, unless their signals come first."""
    turns = dice.randint(4, 8)
    first, second, nap = dice.sample(range(1, turns + 1), 3)
    script = {"turns": turns, "wait_at": [first, second], "sleep_at": [nap], "fail_at": dice.randint(2, 12)}
    script["via"] = dice.choice(["chat", "stream", "http"] if language == "go" else ["chat", "stream"])
    signals = {f"{task}/signal/{index}": dice.uniform(0, 2) for index in range(2)}
    return _single(task, LOOPERS[language], {"loop": script}, turns=turns, signals=signals)


@functools.cache
def _text(size):
    return prose(size)


def _document(dice, largest):
    """Small sizes are as likely as large ones, by ratio."""
    size = int(LARGE * (largest / LARGE) ** dice.random())
    return shuffled(_text(largest)[:size], dice.random())


def _large(task, name, steps, input, outputs):
    outputs = {step: brief(output) for step, output in outputs.items()}
    return Order(task, {"name": name, "steps": steps}, input, steps=tuple(outputs), outputs=outputs)


def large_chain(task, dice, largest):
    """Its agent returns what it is given."""
    text = _document(dice, largest)
    steps = {
        "a": _step(BULKY, task + "/a ${{ input }}"),
        "b": _step(BULKY, "${{ steps.a.output }} " + task + "/b"),
    }
    return _large(task, "large", steps, text, {"a": f"{task}/a {text}", "b": f"{task}/a {text} {task}/b"})


def document_fan_out(task, dice, largest):
    text = _document(dice, max(LARGE, largest // 4))
    questions = [f"{task}/each[{index}]" for index in range(dice.randint(3, 6))]
    steps = {"each": _step(BULKY, "${{ item }} ${{ input.text }}", for_each="${{ input.questions }}")}
    outputs = {f"each[{index}]": f"{question} {text}" for index, question in enumerate(questions)}
    return _large(task, "document", steps, {"text": text, "questions": questions}, outputs)


def conversation(task, dice, largest):
    """Each step sends the model all that the one before did, and a turn more."""
    turns = [_document(dice, max(LARGE, largest // 10)), *(prose(20_000, dice.random()) for _ in range(3))]
    steps = {}
    for count in range(1, len(turns) + 1):
        name = f"s{count}"
        text = f"{task} {name} {BULKY} " + "${{ input[:" + str(count) + "] | join }}"
        script = {"chat": {"text": text, "max_tokens": MAX_TOKENS}, "output": f"{task}/{name}"}
        steps[name] = _step(BULKY, script, after=list(steps))
    return _large(task, "conversation", steps, turns, {name: f"{task}/{name}" for name in steps})


LARGE_KINDS = [large_chain, document_fan_out, conversation]
KINDS = [
    chain,
    fan_out,
    flaky,
    doomed,
    cancelled,
    late,
    under_task_budget,
    under_step_budgets,
    under_agent_budget,
]
