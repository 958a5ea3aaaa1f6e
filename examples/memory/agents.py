from collections import Counter

from examples.team import worker
from ripieno import Context


@worker.agent
async def librarian(ctx: Context, by_step: dict[str, dict[str, int]]) -> dict[str, object]:
    """Adds up the counts, and records for each word the first task that met it."""
    counts = sum(map(Counter, by_step.values()), Counter[str]())

    def learn(known: dict[str, str] | None) -> dict[str, str]:
        return dict.fromkeys(counts, ctx.task_id) | (known or {})

    await ctx.memory.update("words", learn, layer="knowledge")
    first_met, _ = await ctx.memory.get("words", layer="knowledge")
    return {
        "commonest": min(counts, key=lambda word: (-counts[word], word)),
        "new": sorted(word for word in counts if first_met[word] == ctx.task_id),
    }
