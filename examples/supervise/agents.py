from examples.team import worker
from ripieno import Context, Fatal
from ripieno.patterns import Direction, SupervisorRequest


@worker.agent(name="factor-lead")
async def lead(ctx: Context, briefing: SupervisorRequest[int]) -> Direction:
    """Has every factor split, side by side, until none splits any further."""
    primes: list[int] = []
    unsplit = [briefing.goal]
    for result in briefing.results:
        if result.error:
            raise Fatal(f"a plan failed: {result.error.message}")
        splits: list[list[int]] = result.output["split"]
        primes += [split[0] for split in splits if len(split) == 1]
        unsplit = [factor for split in splits if len(split) == 2 for factor in split]
    if not unsplit:
        return Direction(done=sorted(primes))
    step = {"for_each": unsplit, "agent": "factor-finder", "input": "${{ item }}"}
    return Direction(plan={"steps": {"split": step}})
