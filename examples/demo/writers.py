"""The demo's Python agents. They hold no provider key: the server makes and meters their calls."""

from typing import Literal

from pydantic import BaseModel

from ripieno import Context, Worker

Language = Literal["en", "zh"]

SUMMARIZE: dict[Language, str] = {
    "en": "{text}\n\nSummarize the text above in one short sentence.",
    "zh": "{text}\n\n请用一句话概括上文。",
}
MERGE: dict[Language, str] = {
    "en": "These notes are about one document:\n\n{text}\n\nSummarize the document in two sentences.",
    "zh": "以下是同一篇文档的要点：\n\n{text}\n\n请用两句话概括这篇文档。",
}


class Part(BaseModel):
    model: str
    language: Language
    text: str


class Notes(BaseModel):
    model: str
    language: Language
    summaries: list[str]


worker = Worker()


@worker.agent(slots=4)
async def summarizer(ctx: Context, part: Part) -> str:
    """Summarises one part of a document."""
    ctx.progress("summarising")
    return await ask(ctx, part.model, SUMMARIZE[part.language].format(text=part.text))


@worker.agent()
async def editor(ctx: Context, notes: Notes) -> str:
    """Merges the summaries of a document's parts into one."""
    ctx.progress(f"merging {len(notes.summaries)} summaries")
    text = "\n".join(f"- {summary}" for summary in notes.summaries)
    return await ask(ctx, notes.model, MERGE[notes.language].format(text=text))


async def ask(ctx: Context, model: str, prompt: str) -> str:
    reply = await ctx.chat(model, [{"role": "user", "content": prompt}])
    text = reply.text.strip()
    if not text:
        raise RuntimeError(f"{model} wrote nothing")
    return text + "…" if reply.finish_reason == "length" else text


if __name__ == "__main__":
    worker.run()
