from examples.team import worker
from ripieno import Context
from ripieno.patterns import BlackboardTurn


@worker.agent(name="row-filler")
async def fill_rows(ctx: Context, turn: BlackboardTurn[str]) -> dict[str, str]:
    """Completes each row that lacks one digit. On its first turn it puts the puzzle on the board."""
    grid: str = turn.board.get("grid", turn.goal)
    rows = [grid[start : start + 4] for start in range(0, 16, 4)]
    filled = [row.replace(".", min(set("1234") - set(row))) if row.count(".") == 1 else row for row in rows]
    return {"grid": "".join(filled)}
