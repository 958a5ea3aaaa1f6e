from datetime import date

from pydantic import BaseModel

from examples.team import worker
from ripieno import Context


class Subscription(BaseModel):
    paid_cents: int
    started: date
    cancelled: date


@worker.agent(name="refund-calculator")
async def calculate(ctx: Context, subscription: Subscription) -> dict[str, int]:
    """Works out the share of the year that was not used."""
    days = max(365 - (subscription.cancelled - subscription.started).days, 0)
    return {"days": days, "cents": subscription.paid_cents * days // 365}
