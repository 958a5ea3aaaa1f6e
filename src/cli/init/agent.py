import re
from collections import Counter
from datetime import date

from pydantic import BaseModel

from ripieno import Context, Fatal, Worker

worker = Worker()


class Article(BaseModel):
    text: str


class Counts(BaseModel):
    words: int
    commonest: str


@worker.agent(slots=8)
async def counter(ctx: Context, input: Article) -> Counts:
    """Counts the words of an article."""
    words = re.findall(r"\w+", input.text.lower())
    if not words:
        raise Fatal("the text has no words")
    ctx.progress("counting", 0.5)
    return Counts(words=len(words), commonest=Counter(words).most_common(1)[0][0])


@worker.tool
def days_until(day: date) -> int:
    """The number of days from today until a day, which is written as YYYY-MM-DD."""
    return (day - date.today()).days


if __name__ == "__main__":
    worker.run()
