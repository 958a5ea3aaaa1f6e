"""A file comes back as it was put, by every way in, and is stored once."""

import asyncio
import contextlib
import hashlib
import io
import json
import zipfile

import pytest
from harness.api import refusal
from harness.crew import Crew
from harness.server import output_of
from harness.stores import PostgresStore
from harness.waiting import until
from pydantic import BaseModel
from security import web

from files.helpers import MIB, PASS_ON, file_rows, get, let_an_hour_pass, noise, put, stored
from ripieno import AsyncClient, Client, Context, File, NotFound, SyncContext


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, 2 * MIB + 40_000])
def test_a_file_of_any_size_comes_back_from_any_offset(server, size):
    content = noise(size)
    file = put(server, content, "报告.PDF")

    assert (file["name"], file["size"], file["media_type"]) == ("报告.PDF", size, "application/pdf")
    assert get(server, file) == content
    for offset in {size // 3, max(size - 1, 0), size}:
        read = server.api.ReadFile(file_id=file["$file"], offset=offset)
        assert read.data == content[offset : offset + len(read.data)]
        assert bool(read.data) == (offset < size)
    assert read.file.sha256 == hashlib.sha256(content).hexdigest()
    assert "past the end" in refusal(server.api.ReadFile, file_id=file["$file"], offset=size + 1).message


def test_any_piece_may_be_sent_again_and_an_upload_outlives_its_node(rig, server):
    content, size = noise(200_000), 70_000
    upload = {"upload_id": server.api.WriteFile(data=content[:size]).upload_id}
    middle = {**upload, "offset": size, "data": content[size : 2 * size]}
    last = {**upload, "offset": 2 * size, "data": content[2 * size :], "last": True}
    assert "the upload has 70000 bytes" in refusal(server.api.WriteFile, **last).message
    server.api.WriteFile(**middle)
    if rig.store.kind == "postgres":
        server = rig.server()
    else:
        server.kill()
        server.start()
    server.api.WriteFile(**middle)

    assert "SHA-256" in refusal(server.api.WriteFile, **last, sha256="0" * 64).message
    first, again = (server.api.WriteFile(**last, sha256=hashlib.sha256(content).hexdigest()) for _ in "12")

    assert first == again and get(server, {"$file": first.file.id}) == content
    assert refusal(server.api.WriteFile, **middle).code == "NOT_FOUND"


@pytest.mark.stores("sqlite")
def test_a_wrong_request_is_refused_with_its_cause(rig, server):
    for fields, cause in [
        ({"name": "../passwd", "last": True}, "cannot name a file"),
        ({"name": "a\x1b[2J", "last": True}, "cannot name a file"),
        ({"media_type": "text/html\r\nx: y", "last": True}, "not a media type"),
        ({"data": b"short"}, "unless it is the last"),
        ({"data": bytes(MIB + 1), "last": True}, "at most 1048576"),
        ({"offset": 5, "last": True}, "upload_id"),
        ({"upload_id": "\x00", "offset": 5, "last": True}, "send the file again"),
        ({"sha256": "abc", "last": True}, "64 hexadecimal"),
        ({"data": bytes(MIB), "size": (1 << 30) + 1}, "limits.file_bytes"),
    ]:
        assert cause in refusal(server.api.WriteFile, **fields).message
    assert file_rows(rig.store) == 0


def test_a_handler_that_runs_again_gets_the_same_reference_and_stores_nothing_more(rig, server):
    crew, references, content = Crew(), [], noise(3 * MIB)

    @crew.agent
    async def writer(ctx, input):
        references.append(await ctx.files.put(content, name="a.bin"))
        if ctx.attempt < 3:
            raise RuntimeError("once more")
        return [references[-1], await ctx.files.put(content, name="b.bin")]

    plan = "steps: {a: {agent: writer, backoff: 1ms, retries: 2}}\noutput: ${{ steps.a.output }}"
    with crew.serving(server):
        first, renamed = server.output(plan)
        assert stored(rig.store) == 3
        other_task, _ = server.output(plan)

    assert references[0] == references[1] == references[2] == File.model_validate(first)
    assert len({first["$file"], renamed["$file"], other_task["$file"]}) == 3
    assert get(server, first) == get(server, renamed) == content


def test_a_call_that_was_given_a_file_is_not_made_again_by_the_next_attempt(server):
    crew = Crew()

    @crew.agent
    async def writer(ctx, input):
        echoed = await ctx.call("echo", await ctx.files.put(noise(MIB + 1)))
        if ctx.attempt == 1:
            raise RuntimeError("once more")
        return echoed

    with crew.serving(server):
        task = server.run("steps: {a: {agent: writer, backoff: 1ms}}")

    assert get(server, output_of(task)["a"]) == noise(MIB + 1)
    assert [run.agent for run in crew.runs(task.task_id)] == ["writer", "echo", "writer"]


@pytest.mark.stores("postgres")
def test_an_upload_and_a_download_go_on_at_the_next_node(rig):
    first, second, third = (rig.server() for _ in range(3))
    content = noise(3 * MIB)

    class Fateful(io.BytesIO):
        def seekable(self):
            return False

        def read(self, size):
            if self.tell() == 2 * MIB:
                first.kill()
            return super().read(size)

    with Client([first.address, second.address, third.address]) as client:
        stream = client.files.open(client.files.put(Fateful(content)))
        start = stream.read(MIB)
        second.kill()
        assert start + stream.read() == content
    assert not first.process.running


def test_content_that_is_streamed_twice_is_kept_once(rig, server):
    first, again = put(server, noise(2 * MIB + 1)), put(server, noise(2 * MIB + 1))
    server.run(PASS_ON, first)
    let_an_hour_pass(server, rig.store)

    assert first == again and stored(rig.store) == 2
    assert get(server, first) == noise(2 * MIB + 1)


class Job(BaseModel):
    archive: File


@pytest.mark.stores("sqlite")
def test_python_passes_files_through_typed_handlers_and_both_clients(rig, server):
    crew, packed, content = Crew(), io.BytesIO(), noise(2 * MIB + 5)
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("padding", noise(MIB, 1))
        archive.writestr("wanted", content)
    path = rig.directory / "all.zip"
    path.write_bytes(packed.getvalue())

    @crew.agent
    def unpack(ctx: SyncContext, job: Job) -> File:
        with zipfile.ZipFile(ctx.files.open(job.archive)) as archive, archive.open("wanted") as member:
            return ctx.files.put(member, name="wanted", media_type="x/y")

    @crew.agent
    async def split(ctx: Context, file: File) -> list[File]:
        async with ctx.files.open(file) as reader:
            head, rest = await reader.read(5), [piece async for piece in reader]
        assert max(map(len, rest)) <= MIB
        return [await ctx.files.put(head), await ctx.files.put(b"".join(rest))]

    plan = {
        "steps": {
            "a": {"agent": "unpack", "input": "${{ input }}"},
            "b": {"agent": "split", "input": "${{ steps.a.output }}"},
        },
        "output": "${{ steps.b.output }}",
    }

    async def with_asyncio(rest):
        async with AsyncClient(server.address) as client:
            await client.files.save(rest, rig.directory / "rest")
            return await client.files.put(path), await client.files.read(rest["$file"])

    with crew.serving(server), Client(server.address) as client:
        uploaded = client.files.put(str(path))
        head, rest = client.run(plan, Job(archive=uploaded), timeout=30)
        assert (uploaded.name, uploaded.media_type) == ("all.zip", "application/zip")
        assert client.files.read(head) == content[:5]
        assert asyncio.run(with_asyncio(rest)) == (uploaded, content[5:])
        assert (rig.directory / "rest").read_bytes() == content[5:]
        with pytest.raises(NotFound):
            client.files.save("file_" + "0" * 32, path)
    assert path.read_bytes() == packed.getvalue()


@pytest.mark.stores("sqlite")
def test_the_command_line_puts_a_file_in_the_input_and_fetches_it(rig, server):
    plan, source, target = rig.write("p.yaml", PASS_ON), rig.directory / "in.png", rig.directory / "out"
    source.write_bytes(noise(MIB + 7))
    command = ["run", plan, "--id", "once", "--input", '{"n": 1e400}', "--file", f"photo={source}"]

    printed = server.cli(*command).stdout
    photo = json.loads(printed)["photo"]
    server.cli("file", "get", photo["$file"], "--output", target)

    assert "1e400" in printed and (photo["name"], photo["media_type"]) == ("in.png", "image/png")
    assert target.read_bytes() == source.read_bytes()
    assert server.cli(*command).stdout == printed
    note = json.loads(server.cli("file", "put", "/dev/stdin", "--name", "n.txt", stdin="你好").stdout)
    assert server.cli("file", "get", note["$file"]).stdout == "你好"
    assert "no file" in server.cli("file", "get", "file_" + "0" * 32, "--output", target, code=2).stderr
    assert target.read_bytes() == source.read_bytes() and not list(rig.directory.glob("*.part"))
    assert "cannot read" in server.cli("run", plan, "--file", "a=absent", code=2).stderr
    assert "has already" in server.cli(*command, "--file", f"n={source}", code=2).stderr
    assert "an object" in server.cli("run", plan, "--input", "[]", "--file", f"a={source}", code=2).stderr


def test_http_streams_a_file_larger_than_any_request_and_never_serves_it_as_a_page(server):
    pieces = [noise(MIB + 1, seed) for seed in range(26)]

    created = web.fetch(server, "POST", "/v1/files?name=%E9%A1%B5%22.html", iter(pieces))
    fetched = web.fetch(server, "GET", f"/v1/files/{json.loads(created.body)['$file']}")

    assert created.status == 201 and fetched.body == b"".join(pieces)
    assert fetched.headers["content-type"] == "text/html"
    assert fetched.headers["content-disposition"] == "attachment; filename*=UTF-8''%E9%A1%B5%22%2Ehtml"
    assert fetched.headers["content-security-policy"] == "sandbox"


def test_content_that_is_damaged_is_an_error_and_never_a_shorter_file(rig, server):
    file = put(server, noise(100_000))
    rig.store.sql("DELETE FROM chunks WHERE id = ?", (65536).to_bytes(8, "big"))

    assert "damaged" in refusal(get, server, file).message


def test_a_trace_and_the_log_show_who_wrote_a_file(rig, server):
    worker, given = rig.raw_worker(server), put(server, b"question", "in.txt")
    task = server.submit("steps: {a: {agent: echo, input: '${{ input }}'}}", given)
    attempt = worker.take()
    written = put(server, b"answer", "out.txt", key=attempt.api_key)
    worker.succeed(attempt, written)

    [event] = server.events(task, "file.stored")
    hops = {hop.uri: hop for hop in server.api.TraceTask(task_id=task).hops}

    sha256, uri = hashlib.sha256(b"answer").hexdigest(), f"file:{written['$file']}"
    assert (event.step, json.loads(event.detail_json)) == ("a", {"file": written, "sha256": sha256})
    assert uri in hops["step:a"].sources
    assert (hops[uri].author, hops[uri].excerpt) == (
        "echo",
        f"out.txt, text/plain, 6 bytes, SHA-256 {sha256}",
    )
    assert hops[f"file:{given['$file']}"].author == "@key:anonymous"


@pytest.mark.stores("sqlite")
def test_a_files_size_is_no_claim_of_a_grounded_step(rig, server):
    worker = rig.raw_worker(server)
    task = server.submit("steps: {a: {agent: echo, grounded: mark}}")
    attempt = worker.take()
    worker.succeed(attempt, {"report": put(server, bytes(4321), key=attempt.api_key), "size": 8765})

    assert server.wait(task).unsupported == ["8765"]


@pytest.mark.stores("sqlite")
def test_files_and_open_uploads_survive_a_move_to_postgresql(rig, server, postgres):
    target = rig.enter_context(contextlib.closing(PostgresStore(postgres)))
    file, upload = put(server, noise(2 * MIB + 1)), server.api.WriteFile(data=noise(MIB, 1)).upload_id
    task = server.run(PASS_ON, file).task_id
    server.terminate()

    server.cli("db", "copy", target.url, "--db", server.db)
    moved = rig.server(db=target.url)

    assert get(moved, file) == noise(2 * MIB + 1)
    finished = moved.api.WriteFile(upload_id=upload, offset=MIB, data=b"!", last=True).file
    assert get(moved, {"$file": finished.id}) == noise(MIB, 1) + b"!"
    moved.api.EraseTask(task_id=task)
    until(lambda: stored(target) == 1)
