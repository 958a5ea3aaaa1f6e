import asyncio
from dataclasses import dataclass

from examples.team import worker
from ripieno import Context


@dataclass
class Sale:
    items: int
    cents: int


@worker.agent(delegates=["pricer", "packer", "bookkeeper"])
async def cashier(ctx: Context, basket: dict[str, int]) -> Sale:
    """Has each line of a basket priced, and announces the sale."""
    lines = [ctx.call("pricer", {"product": product, "count": count}) for product, count in basket.items()]
    sale = Sale(items=sum(basket.values()), cents=sum(await asyncio.gather(*lines)))
    # The cashier does not wait for these, but the task does.
    await ctx.broadcast(["packer", "bookkeeper"], sale, priority="low")
    return sale


@worker.agent
async def bookkeeper(ctx: Context, sale: Sale) -> dict[str, int]:
    """Takes 20% tax out of a sale."""
    net = round(sale.cents / 1.2)
    return {"net": net, "tax": sale.cents - net}
