import re
from collections import Counter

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


if __name__ == "__main__":
    worker.run()
