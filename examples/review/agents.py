import re

from examples.team import worker
from ripieno import Context


@worker.agent(name="subject-writer")
async def write_subject(ctx: Context, remark: str) -> str:
    """Starts with the remark as it is, and mends only what the critic objects to."""
    if ctx.feedback is None:
        return remark
    subject: str = ctx.feedback["output"]
    objections = {issue["item"] for issue in ctx.feedback["issues"]}
    if "direct" in objections:
        subject = re.sub(r"^This \w+ (\w+?)s?\b", lambda verb: verb[1].capitalize(), subject)
    if "short" in objections:
        subject = re.split(r", | because | so that ", subject)[0]
    if "unpunctuated" in objections:
        subject = subject.rstrip(".")
    return subject
