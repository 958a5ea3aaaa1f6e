"""A worker whose handler uses the official clients, unchanged, in place of `ctx.chat`."""

import anthropic
import openai

from ripieno import Context, Worker

worker = Worker()


@worker.agent()
def writer(ctx: Context, input: dict) -> list[str]:
    request = {"max_tokens": 20, "messages": [{"role": "user", "content": "hello"}]}
    gpt = openai.OpenAI(base_url=ctx.base_url, api_key=ctx.api_key)
    claude = anthropic.Anthropic(base_url=ctx.base_url, api_key=ctx.api_key)
    return [
        gpt.chat.completions.create(model="small", **request).choices[0].message.content,
        claude.messages.create(model="claude", **request).content[0].text,
    ]


worker.run()
