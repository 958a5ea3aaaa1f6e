import math

from examples.team import worker
from ripieno import Context
from ripieno.patterns import DebateTurn, Judgement, JudgeRequest


@worker.agent
async def optimist(ctx: Context, turn: DebateTurn[list[int]]) -> int:
    """Claims the best time so far, and in each later round gives up one more as luck."""
    days = sorted(turn.topic)
    return days[min(turn.round - 1, len(days) // 2)]


@worker.agent(name="estimate-judge")
async def judge(ctx: Context, case: JudgeRequest[list[int]]) -> Judgement:
    """Splits the difference once the two sides are within two days, or when it must."""
    low, high = sorted(speech.output for speech in case.transcript if speech.round == case.round)
    converged = high - low <= 2
    verdict = math.ceil((low + high) / 2) if converged or case.final else None
    return Judgement(verdict=verdict, converged=converged)
