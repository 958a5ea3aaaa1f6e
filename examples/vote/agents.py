import csv

from examples.team import worker
from ripieno import Context, Fatal


@worker.agent(name="by-columns")
async def by_columns(ctx: Context, text: str) -> dict[str, str]:
    """Chooses the delimiter that gives every row the same number of columns."""
    for delimiter in ",;\t|":
        widths = {len(row) for row in csv.reader(text.splitlines(), delimiter=delimiter)}
        if len(widths) == 1 and widths != {1}:
            return {"delimiter": delimiter, "why": f"every row has {widths.pop()} columns"}
    # A voter that fails gives no ballot, and the others may still reach the quorum.
    raise Fatal("no delimiter gives even rows")
