import asyncio
import io
import json
from dataclasses import dataclass

import pytest

from ripieno import Context, File, NotFound, SyncContext
from ripieno._files import PIECE_BYTES
from ripieno._worker.agent import Agent
from ripieno.testing import FakeContext, FakeSyncContext

CONTENT = bytes(range(251)) * 10_000


@dataclass
class Letter:
    attachments: list[File]


class Trickle(io.RawIOBase):
    """As a pipe: it cannot seek, and gives less than is asked."""

    def __init__(self, content):
        self._content = io.BytesIO(content)

    def read(self, size):
        return self._content.read(min(size, 70_001))


def test_a_file_keeps_its_json_form_in_typed_inputs_and_outputs():
    def forward(ctx: SyncContext, letter: Letter) -> Letter:
        return letter

    agent = Agent(forward)
    sent = {"attachments": [{"$file": "file_1", "name": "a", "size": 1, "media_type": "x/y"}]}
    letter = agent.decode(json.dumps(sent))

    assert letter == Letter([File(id="file_1", name="a", size=1, media_type="x/y")])
    assert json.loads(agent.encode(letter)) == sent
    for schema in (agent.spec.input_schema_json, agent.spec.output_schema_json):
        assert "$file" in json.loads(schema)["$defs"]["File"]["required"]


def test_an_async_handler_is_tested_with_files_in_memory():
    async def shout(ctx: Context, text: File) -> File:
        return await ctx.files.put((await ctx.files.read(text)).upper(), name="loud.txt")

    async def run():
        ctx = FakeContext()
        output = await shout(ctx, await ctx.files.put(b"hi"))
        return output.media_type, await ctx.files.read(output)

    assert asyncio.run(run()) == ("text/plain", b"HI")


def test_every_kind_of_source_gives_the_same_file(tmp_path):
    files, path = FakeSyncContext().files, tmp_path / "file"
    path.write_bytes(CONTENT)
    started = io.BytesIO(b"skipped" + CONTENT)
    started.seek(7)

    [file] = {files.put(source) for source in (CONTENT, path, str(path), started, Trickle(CONTENT))}

    assert files.read(file) == CONTENT
    with pytest.raises(TypeError, match="'rb'"):
        files.put(io.StringIO("text"))
    with pytest.raises(TypeError, match=r"ripieno\.File"):
        files.read({"name": "file"})
    with pytest.raises(NotFound):
        files.open("file_0")


def test_an_open_file_seeks_across_pieces():
    files = FakeSyncContext().files
    with files.open(files.put(CONTENT)) as stream:
        for position in (2 * PIECE_BYTES, 3, PIECE_BYTES - 2, len(CONTENT) - 1, len(CONTENT) + 5):
            stream.seek(position)
            assert stream.read(20_000) == CONTENT[position : position + 20_000]
        assert stream.seek(-3, io.SEEK_END) == len(CONTENT) - 3
