"""The demo's Python agent. It holds no provider key: the server makes and meters its calls."""

import asyncio
import re
import sys

from pydantic import BaseModel

from ripieno import Context, Worker

# The demo kills its first worker at the worst moment: a reply is paid for, and the step has not ended.
# A real handler passes that moment in a millisecond, so this flag holds it there.
WAITS_TO_BE_KILLED = "--wait-to-be-killed" in sys.argv

SENTENCE_END = re.compile(r"(?<=[。！？])|(?<=[.!?])\s+(?=[A-Z])|\n\s*\n|\n(?=\s*[-*#|])")


def prompt(text: str, question: str) -> dict[str, str]:
    request = "Answer with the sentence of the text that has the answer, word for word."
    return {"role": "user", "content": f"{text}\n\nQuestion: {question}\n{request}"}


def conversation(text: str, question: str) -> list[dict[str, str]]:
    """A small model follows an example better than an instruction, and takes its language from it."""
    if re.search(r"[\u4e00-\u9fff]", question):
        example, answer = prompt("公园很大。园内有三个湖。门票五元。", "公园里有几个湖？"), "园内有三个湖。"
    else:
        answer = "Its copper roof was renewed in 2004."
        example = prompt(f"The museum is small. {answer} Entry is free.", "What is the roof made of?")
    return [
        {"role": "system", "content": "You answer from a text. If it has no answer, you say: I don't know."},
        example,
        {"role": "assistant", "content": answer},
        prompt(text, question),
    ]


class Question(BaseModel):
    question: str
    model: str | None
    passages: int


worker = Worker()


@worker.agent
async def writer(ctx: Context, input: Question) -> str:
    """Searches the documents, and has the model answer from the best passages."""
    hits = await ctx.memory.search(input.question, limit=input.passages)
    text = "\n\n".join(hit.text for hit in hits)
    if not hits or input.model is None:
        return text
    reply = await ctx.chat(input.model, conversation(text, input.question), temperature=0)
    if WAITS_TO_BE_KILLED:
        await asyncio.Event().wait()
    return whole_sentence(reply.text.strip(), text)


def whole_sentence(reply: str, text: str) -> str:
    """Completes a reply such as "In 1857", if exactly one sentence of the text has those words."""
    words = r"\s+".join(map(re.escape, reply.strip('"“”.。?？').split()))
    part = re.compile(rf"(?<![a-z\d]){words}(?![a-z\d])", re.IGNORECASE)
    found = [sentence for sentence in SENTENCE_END.split(text) if part.search(sentence)]
    return found[0].strip() if words and len(found) == 1 else reply


if __name__ == "__main__":
    worker.run()
