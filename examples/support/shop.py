"""The shop's own system: its orders, and the tools that reach them."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from ripieno import Fatal, Worker

worker = Worker()


@dataclass
class Order:
    customer: str
    item: str
    cents: int
    status: str


ORDERS = {
    "A1001": Order("customer-lin", "龙井茶 250 g", 2400, "shipped"),
    "A1002": Order("customer-lin", "紫砂壶", 8900, "delivered"),
    "A1003": Order("customer-ada", "Earl Grey 100 g", 900, "delivered"),
}


@worker.tool
async def find_order(customer: str, mention: str) -> dict[str, Any]:
    """Looks up the customer's order whose number is in the text."""
    # A Chinese keyboard may type full-width letters and digits.
    found = re.search(r"A\d+", unicodedata.normalize("NFKC", mention).upper())
    order = found and ORDERS.get(found[0])
    if not found or not order or order.customer != customer:
        return {"status": "this customer has no such order"}
    return {
        "number": found[0],
        "item": order.item,
        "cents": order.cents,
        "status": order.status,
        "refundable": order.status == "delivered",
    }


@worker.tool(confirm=True)
async def refund(customer: str, number: str, cents: int) -> str:
    """Pays back an order, or a part of it."""
    order = ORDERS.get(number)
    if not order or order.customer != customer or not 0 < cents <= order.cents:
        raise Fatal("the refund does not fit the order")
    if order.status == "delivered":
        # A real shop calls its payment service here, with `ctx.idempotency_key`.
        order.status = f"refunded ${cents / 100:.2f}"
    return order.status
