"""For tests: contexts with which to call a handler, and a real server with a scripted model for whole plans.

As in:

    ctx = FakeContext(agents={"translator": lambda input: "hello"}, replies=["A greeting."])
    assert await summarizer(ctx, Article(text="你好")) == Summary(text="A greeting.")
    assert ctx.seen.messages[0].agent == "translator"

    with Server(replies=["A greeting."], worker=worker) as server:
        assert server.client.run("plan.yaml", {"text": "你好"}) == "A greeting."
"""

from ripieno._worker.stand_in import Chat, Seen, Sent
from ripieno.testing._contexts import FakeContext, FakeSyncContext, real_tool
from ripieno.testing._script import Chunks, HttpError, ModelRequest, ToolCall
from ripieno.testing._server import Server

__all__ = [
    "Chat",
    "Chunks",
    "FakeContext",
    "FakeSyncContext",
    "HttpError",
    "ModelRequest",
    "Seen",
    "Sent",
    "Server",
    "ToolCall",
    "real_tool",
]
