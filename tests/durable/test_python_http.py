"""OpenAI's and Anthropic's own clients, made once with `ripieno.http_client()`, or from `ctx.base_url`."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import grpc
import openai
import pytest
import trustme
from durable.python_support import alone, wordy
from harness import background
from harness.crew import Crew, failure, output
from harness.provider import Answer

import ripieno
from ripieno import Client

pytestmark = pytest.mark.stores("sqlite")

SECRET = "sk-the-applications-own-key"
HELLO = [{"role": "user", "content": "hello"}]

crew = Crew()
clients = {}


class Elsewhere(BaseHTTPRequestHandler):
    """Stands for the provider that the clients were set up for, which must hear nothing."""

    def do_POST(self):
        self.server.requests.append(self.path)
        self.send_error(500)


@pytest.fixture(scope="module")
def elsewhere():
    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as listener:
        listener.requests = []
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        options = {
            "base_url": f"http://127.0.0.1:{listener.server_port}/compatible-mode/v1",
            "api_key": SECRET,
            "default_headers": {"api-key": SECRET},
            "default_query": {"key": SECRET},
        }
        clients["openai"] = openai.OpenAI(http_client=ripieno.http_client(), **options)
        clients["async_openai"] = openai.AsyncOpenAI(http_client=ripieno.async_http_client(), **options)
        clients["anthropic"] = anthropic.Anthropic(http_client=ripieno.http_client(), **options)
        clients["async_anthropic"] = anthropic.AsyncAnthropic(
            http_client=ripieno.async_http_client(), **options
        )
        yield listener
        listener.shutdown()
        assert not listener.requests


@pytest.fixture(scope="module")
def models(shared_rig):
    return shared_rig.provider(wordy())


@pytest.fixture(scope="module")
def node(shared_rig, models):
    config = models.config(provider_keys="retries = 0") + models.config(
        "claude", name="other", api="anthropic"
    )
    return shared_rig.server(config)


@pytest.fixture(scope="module")
def client(node, elsewhere):
    with crew.serving(node), Client(node.address) as made:
        yield made


async def say(how, ctx):
    gpt, claude = clients["async_openai"], clients["async_anthropic"]
    if how == "base_url":
        async with openai.AsyncOpenAI(base_url=ctx.base_url, api_key=ctx.api_key) as own:
            return (
                (await own.chat.completions.create(model="small", messages=HELLO)).choices[0].message.content
            )
    if how == "chat":
        return (await gpt.chat.completions.create(model="small", messages=HELLO)).choices[0].message.content
    if how == "chat stream":
        chunks = await gpt.chat.completions.create(model="small", messages=HELLO, stream=True)
        return "".join([each.delta.content or "" async for chunk in chunks for each in chunk.choices])
    if how == "responses stream":
        events = await gpt.responses.create(model="small", input="hello", stream=True)
        return "".join([event.delta async for event in events if event.type == "response.output_text.delta"])
    if how == "messages stream":
        async with claude.messages.stream(model="claude", messages=HELLO, max_tokens=50) as stream:
            return await stream.get_final_text()
    create = clients["anthropic"].messages.create
    return (await asyncio.to_thread(create, model="claude", messages=HELLO, max_tokens=50)).content[0].text


@crew.agent
async def sampler(ctx, input):
    """Asks the same three times, and makes an effect of each reply."""
    texts = [await ctx.call("echo", await say(input, ctx)) for _ in range(3)]
    if ctx.attempt == 1:
        raise RuntimeError("a slip")
    return texts


@pytest.mark.parametrize(
    "how", ["base_url", "chat", "chat stream", "responses stream", "messages stream", "messages in a thread"]
)
def test_their_calls_are_charged_to_the_task_and_replayed(client, how):
    task = client.submit(alone("sampler"), how)

    texts = output(task)
    assert len(set(texts)) == 3 and texts == [run.input for run in crew.runs(task, "echo")]
    assert task.spent().calls == 3


def test_the_librarys_own_retry_is_the_same_entry(client, models):
    before = len(models.calls)
    models.script(Answer("try again", status=500))

    task = client.submit(alone("sampler"), "chat")

    assert output(task) == [run.input for run in crew.runs(task, "echo")]
    assert len(models.calls) - before == 4


@crew.agent
def stepwise(ctx, input):
    def draft():
        return (
            clients["openai"]
            .chat.completions.create(model="small", messages=HELLO)
            .choices[0]
            .message.content
        )

    messages = [{"role": "user", "content": f"as worded in attempt {ctx.attempt}"}]
    first = ctx.step("草稿", draft)
    named = clients["openai"].chat.completions.create(
        model="small", messages=messages, extra_headers={"ripieno-key": "title"}
    )
    texts = ctx.call("echo", [first, named.choices[0].message.content, draft()])
    if ctx.attempt == 1:
        raise RuntimeError("a slip")
    return texts


def test_a_call_belongs_to_its_step_and_may_have_a_key(client):
    task = client.submit(alone("stepwise"))

    assert len(set(output(task))) == 3
    assert (task.spent().calls, len(crew.runs(task, "echo"))) == (3, 1)


@crew.agent
def mixer(ctx, input):
    create = clients["openai"].chat.completions.create
    replies = [create(model="small", messages=HELLO), create(messages=HELLO, model="small")]
    raw = ripieno.http_client().post(
        f"{ctx.base_url}/chat/completions", json={"model": "small", "messages": HELLO}
    )
    texts = [reply.choices[0].message.content for reply in replies]
    return [*texts, raw.json()["choices"][0]["message"]["content"], ctx.chat("small", HELLO).text]


def test_the_same_request_by_another_way_is_another_call(client):
    assert len(set(client.run(alone("mixer")))) == 4


def test_a_budget_stops_them_at_the_first_attempt(client):
    task = client.submit({**alone("sampler"), "budget": {"calls": 2}}, "messages stream")

    assert failure(task).code == "budget_exhausted"
    assert len(task.attempts("one")) == 1


def test_outside_a_handler_nothing_is_sent(client, models):
    before = len(models.calls)

    with pytest.raises(RuntimeError, match="only inside a handler"):
        clients["openai"].chat.completions.create(model="small", messages=HELLO)

    assert len(models.calls) == before


@crew.agent(retries=0)
def painter(ctx, input):
    return clients["openai"].images.generate(prompt="a tide")


def test_a_route_that_the_server_lacks_is_refused_by_name(client):
    assert (
        "no route for '/compatible-mode/v1/images/generations'"
        in failure(client.submit(alone("painter"))).message
    )


def test_the_providers_key_does_not_leave_the_process(rig, elsewhere, models):
    server = rig.server(models.config() + models.config("claude", name="other", api="anthropic"))
    heard = bytearray()

    async def relay(reader, writer):
        async def copy(source, sink, kept):
            while piece := await source.read(65536):
                kept += piece
                sink.write(piece)
            sink.close()

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(
            copy(reader, far_writer, heard), copy(far_reader, writer, bytearray()), return_exceptions=True
        )

    listener = background.run(asyncio.start_server(relay, "127.0.0.1", 0))
    rig.callback(background.loop().call_soon_threadsafe, listener.close)
    address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    with crew.serving(server, address), Client(server.address) as client:
        for how in ("chat", "messages stream"):
            client.run(alone("sampler"), how)

    assert b"POST /v1/chat/completions HTTP" in heard and b"POST /v1/messages HTTP" in heard
    assert SECRET.encode() not in heard


def test_they_use_the_workers_certificates(rig, elsewhere, models, monkeypatch):
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    pems = {"CA": authority.cert_pem, "CERT": leaf.cert_chain_pems[0], "KEY": leaf.private_key_pem}
    files = {name: rig.write(f"{name}.pem", pem.bytes().decode()) for name, pem in pems.items()}
    for name, file in files.items():
        monkeypatch.setenv(f"RIPIENO_TLS_{name}", str(file))
    tls = 'tls = {{ cert = "{CERT}", key = "{KEY}", client_ca = "{CA}" }}'.format(**files)
    credentials = grpc.ssl_channel_credentials(*(pems[name].bytes() for name in ("CA", "KEY", "CERT")))
    server = rig.server(f"[server]\n{tls}\n{models.config()}", credentials=credentials)

    with crew.serving(server, server.url):
        assert len(set(server.output(alone("sampler"), "chat stream"))) == 3
