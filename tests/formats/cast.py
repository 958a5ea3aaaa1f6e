"""What the stores hold: a plan with every kind of step, each held up until its task's gate opens."""

from harness.crew import Crew

KEY = "the-admin-key-of-the-recorded-stores"
ENV = {"RIPIENO_ADMIN_KEY": KEY}
INPUT = {"text": "你好\0", "id": 9007199254740993}

INNER = "name: inner\nsteps: {a: {agent: held, input: '${{ input }}'}}"
PLAN = """
name: everything
budget: {tokens: 100000}
memory:
  project: {writers: [caller]}
  knowledge: {space: notes, writers: [caller]}
agents:
  prompted: {model: small, prompt: Answer., max_tokens: 5}
steps:
  value: {value: "${{ input }}"}
  agent: {agent: held, input: "${{ steps.value.output }}", grounded: mark}
  skipped: {value: 1, when: false}
  prompt: {agent: prompted, input: hello}
  group: {steps: {inside: {agent: held, input: 1}}}
  plan: {plan: inner, input: 2}
  each: {for_each: [3, 4], agent: held, input: "${{ item }}"}
  again: {agent: held, input: "${{ round }}", repeat: {max: 2}}
  cached: {agent: held, input: "${{ task.id }}", cache: 1h}
  fallback: {agent: broken, input: 5, on_failure: {agent: held}}
  reviewed: {agent: echo, input: 6, review: {agent: arbiter}}
  supervised: {supervise: {agent: lead, allow: [held]}, input: 7}
  vote: {vote: {agents: [echo, held], quorum: 2}, input: 8}
  debate: {debate: {agents: [echo, held], judge: arbiter}, input: 9}
  board: {blackboard: {agents: [arbiter], until: "${{ memory.working.verdict is defined }}"}}
  messages: {agent: caller, input: 10}
  approval: {approval: Well?, input: 11}
  parked: {agent: broken, on_failure: ask}
  last: {value: 12, after: agent, finish: {when: false}}
"""

crew = Crew()


@crew.agent
async def arbiter(ctx, input):
    await crew.gate(ctx.task_id)
    return {"issues": [], "converged": True, "verdict": "yes"}


@crew.agent
async def lead(ctx, input):
    plan = {"steps": {"a": {"agent": "held", "input": input["goal"]}}}
    return {"done": "led"} if input["results"] else {"plan": plan}


@crew.agent
async def caller(ctx, input):
    for layer in ("project", "knowledge"):
        await ctx.memory.put("seen", input, layer=layer)
    await ctx.chat("small", [{"role": "user", "content": "hi"}], max_tokens=5)
    return await ctx.call("held", input)


def finish(task):
    crew.open(task)
    task.approve("approval")
    task.approve("parked", 13)
    return task.result(60)
