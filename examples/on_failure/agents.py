from dataclasses import dataclass

from examples.team import worker
from ripieno import Context, Fatal


@dataclass
class Expense:
    amount: float
    currency: str


@worker.agent(name="cross-converter", slots=4)
async def convert_through_euros(ctx: Context, expense: Expense) -> float:
    """Converts to euros, and those to dollars."""
    amount = expense.amount
    for pair in (f"{expense.currency}-EUR", "EUR-USD"):
        rate, version = await ctx.memory.get(pair, layer="knowledge")
        if version == 0:
            raise Fatal(f"no rate for {pair}")
        amount *= rate
    return round(amount, 2)
