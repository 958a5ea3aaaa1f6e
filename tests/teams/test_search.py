"""Searching knowledge, and what deletion, expiry and erasure leave of it."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import pb, refusal
from harness.crew import Crew, output, question
from harness.provider import Answer
from harness.waiting import until

from ripieno import InvalidArgument
from tests.conversations.cast import everything_stored

crew = Crew()


@crew.agent
async def scribe(ctx, input):
    return await ctx.memory.put(input["key"], input["text"], layer="knowledge", if_changed=True)


@crew.agent
async def finder(ctx, input):
    return [hit.text for hit in await ctx.memory.search(input)]


@crew.agent
async def lister(ctx, input):
    entries = await ctx.memory.entries(prefix=input, layer="knowledge")
    return {entry.key: entry.value.json or entry.value.size_bytes for entry in entries}


@crew.agent
async def waverer(ctx, input):
    """Searches and lists on each side of a question, and then fails once."""

    async def look():
        entries = await ctx.memory.entries(layer="knowledge")
        return [hit.text for hit in await ctx.memory.search(input)] + [entry.key for entry in entries]

    before = await look()
    await ctx.ask("Go on?")
    after = await look()
    if ctx.attempt == 1:
        raise RuntimeError("once more")
    return {"before": before, "after": after}


@crew.agent
async def diarist(ctx, input):
    await ctx.memory.put("diary", input, layer="private")
    await ctx.memory.put(input, f"shared {input}")
    private = await ctx.memory.search("apples pears", layer="private")
    listed = await ctx.memory.entries(layer="private")
    return [[hit.key, hit.text] for hit in private] + [entry.key for entry in listed]


crew.agent(diarist, name="neighbour")


@pytest.fixture
def space():
    return f"s{uuid.uuid4().hex}"


@pytest.fixture
def knowledge(desk, space):
    return desk.client.knowledge(space)


def start(desk, space, agent, input, **plan):
    memory = {"knowledge": {"space": space, "writers": ["scribe"]}}
    step = {"agent": agent, "input": "${{ input }}", "backoff": "1ms"}
    plan = {"memory": memory, "steps": {"a": step}, "output": "${{ steps.a.output }}", **plan}
    return desk.client.submit(plan, input)


def keys(hits):
    return [hit.key for hit in hits]


def index_sizes(store):
    until(lambda: not store.sql("SELECT 1 FROM unindexed"), "the index to be current")
    return [store.sql(f"SELECT count(*) FROM {table}")[0][0] for table in ("passages", "terms")]


def test_rare_words_weigh_most_in_any_of_their_forms(knowledge):
    for number in range(5):
        knowledge.put(f"filler{number}", "The shop is what the people of the town call the shop.")
    knowledge.put("policy", "Orders are refunded within 30 days.")
    knowledge.put("menu", {"name": "Café Noir", "drinks": ["tea", "cocoa"]})

    first, *others = knowledge.search("What is the REFUND of an order?", limit=3)

    assert (first.key, first.version, first.text) == ("policy", 1, "Orders are refunded within 30 days.")
    assert keys(others) == ["filler0", "filler1"] and first.score > others[0].score > 0
    assert [hit.text for hit in knowledge.search("cafe")] == ["name: Café Noir\ndrinks: tea\ndrinks: cocoa"]
    assert keys(knowledge.search("policy")) == ["policy"]
    knowledge.put("address", "Hauptstraße 1")
    assert keys(knowledge.search("HAUPTSTRASSE")) == ["address"]
    assert knowledge.search("zebra") == knowledge.search("") == []


def test_chinese_matches_without_spaces(knowledge):
    knowledge.put("a", "订单可以在三十天内退款。")
    knowledge.put("b", "这款茶已经退出市场。")
    knowledge.put("c", "iPhone15的运费由买家承担。")

    assert keys(knowledge.search("怎么退款？")) == ["a", "b"]
    assert keys(knowledge.search("茶")) == ["b"]
    assert keys(knowledge.search("ＩＰＨＯＮＥ１５")) == ["c"]


@pytest.mark.parametrize("query", ['"tea', "tea AND NOT x", "tea & !x:*", "terms:tea* NEAR(", "'; tea --\0"])
def test_a_query_has_no_operators(knowledge, query):
    knowledge.put("k", "green tea\0")
    assert keys(knowledge.search(query)) == ["k"]


def test_bad_requests_name_their_cause(node, desk, space, knowledge):
    assert "from 1 to 100" in refusal(node.api.SearchMemory, place={"space": space}, limit=101).message
    with pytest.raises(InvalidArgument, match="over the limit of 8192"):
        knowledge.search("x" * 8193)
    with pytest.raises(InvalidArgument, match="only a value of knowledge can expire"):
        desk.start("steps: {a: {approval: Go}}").memory.put("k", 1, expire="1h")


def test_a_long_value_gives_the_passage_and_only_its_newest_version_is_found(shared_rig, knowledge):
    def chapters(word):
        return [
            f"Chapter {word}{n} begins. " + "Nothing much happens here. " * 30 + "End." for n in range(40)
        ]

    before = index_sizes(shared_rig.store)
    knowledge.put("book", "\n\n".join(chapters("old")))
    assert [hit.text for hit in knowledge.search("old17")] == [chapters("old")[17]]

    knowledge.put("book", "\n\n".join(chapters("new")))
    assert knowledge.search("old17") == []
    assert [hit.version for hit in knowledge.search("chapter", limit=100)] == [2] * 40

    knowledge.delete("book")
    assert knowledge.search("chapter") == []
    assert index_sizes(shared_rig.store) == before


def test_a_passage_is_found_by_words_that_are_each_common(knowledge):
    """Each word is in more passages than a search reads, and only one passage has both."""
    padding = "." * 700
    for word in ("red", "fox"):
        knowledge.put(word + "1", "\n\n".join([f"{word} {padding}"] * 700))
    knowledge.put("both", f"red fox {padding}")
    knowledge.put("later", "\n\n".join([f"red {padding}", f"fox {padding}"] * 20))

    assert keys(knowledge.search("red fox"))[0] == "both"
    assert len(knowledge.search("fox")) == 5


def test_spaces_do_not_affect_each_other(desk, space, knowledge):
    knowledge.put("k", "green tea")
    alone = knowledge.search("tea")
    desk.client.knowledge(f"{space}-other").put("other", "black tea")

    assert desk.client.knowledge(f"{space}-other").search("green") == []
    assert knowledge.search("tea") == alone


def test_each_writer_finds_what_it_has_just_written(knowledge):
    def write(writer):
        for version in range(1, 6):
            knowledge.put(f"k{writer}", f"w{writer}v{version}")
            assert [hit.version for hit in knowledge.search(f"w{writer}v{version} w{writer}v1")] == [version]

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(4)))


def test_a_value_that_expires_leaves_nothing_and_a_later_write_stays(shared_rig, desk, space, knowledge):
    secret = f"k{uuid.uuid4().hex}"
    knowledge.put("offer", f"an earlier offer {secret}")
    knowledge.put("renewed", "a short offer", expire="200ms")
    knowledge.put("renewed", "a long offer", expire="1h")
    knowledge.put("offer", f"an offer {secret}", expire="200ms")

    until(lambda: knowledge.get("offer").version == 0, "the value to expire")

    assert output(start(desk, space, "finder", "offer")) == ["a long offer"]
    [entry] = knowledge.entries()
    assert (entry.key, (entry.expire_time - entry.time).seconds) == ("renewed", 3600)
    until(lambda: secret.encode() not in everything_stored(shared_rig.store), "the value to leave the store")
    assert knowledge.put("offer", "again", if_version=0) == 3


def test_erasing_reaches_the_index_and_the_tasks_that_found_the_value(
    shared_rig, node, desk, space, knowledge
):
    secret, store = f"k{uuid.uuid4().hex}", shared_rig.store
    knowledge.put("kept", "a public note")
    writer = start(desk, space, "scribe", {"key": "k", "text": f"a private note: {secret}"})
    output(writer)
    readers = [start(desk, space, "finder", "private"), start(desk, space, "lister", "k")]
    bystander = start(desk, space, "finder", "public")
    assert all(secret in str(output(reader)) for reader in readers) and output(bystander)
    terms = dict(store.sql("SELECT name, terms FROM passages WHERE space = ?", space))
    own_terms = set(terms["k"].split()) - set(terms["kept"].split())

    erased = node.api.EraseTask(task_id=writer.id)

    assert {copy.task_id for copy in erased.copies} == {reader.id for reader in readers}
    stored = everything_stored(store)
    # FTS5 keeps a term without the start that it shares with the one before it.
    assert len(own_terms) == 3 and not [it for it in (secret, *own_terms) if it[-8:].encode() in stored]
    assert keys(knowledge.search("private note")) == ["kept"]


def test_a_hit_is_recorded_as_a_read_of_its_version(desk, space, knowledge):
    knowledge.put("hours", "We open at noon.")
    knowledge.put("hours", "We open at nine.")
    task = start(desk, space, "finder", "When do you open?")

    assert output(task) == ["We open at nine."]
    read, searched = task.events(types=["memory.read", "memory.searched"])
    assert (read.memory.key, read.memory.version, read.memory.value.json) == (
        "hours",
        2,
        '"We open at nine."',
    )
    assert json.loads(searched.input.json)["query"] == "When do you open?"
    assert "memory:knowledge/hours@2" in [hop.uri for hop in task.trace("a", find="open at nine").hops]


def test_a_replay_gets_the_old_answer_only_if_an_effect_rests_on_it(desk, space, knowledge):
    knowledge.put("old", "old tea")
    task = start(desk, space, "waverer", "tea")
    question(task)
    knowledge.delete("old")
    knowledge.put("new", "new tea")
    task.answer("yes")

    assert output(task) == {"before": ["old tea", "old"], "after": ["new tea", "new"]}


def test_a_handler_lists_keys_by_prefix_over_several_pages(desk, space, knowledge):
    small = {f"a/{number:03}": str(number) for number in range(102)}
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(knowledge.put, small, map(int, small.values())))
    for key in ("a", "a0", "a/长"):
        knowledge.put(key, "x" * 5000)

    assert output(start(desk, space, "lister", "a/")) == {**small, "a/长": 5002}
    assert [entry.key for entry in knowledge.entries(prefix="a/10")] == ["a/100", "a/101"]


def test_a_handler_makes_no_version_of_an_unchanged_value(desk, space):
    texts = ["one", "one", "two"]
    assert [output(start(desk, space, "scribe", {"key": "k", "text": text})) for text in texts] == [1, 1, 2]


def test_a_tasks_own_layers_are_searched_and_private_ones_stay_private(desk):
    task = desk.start("""
        steps:
          a: {agent: diarist, input: apples}
          b: {agent: neighbour, input: pears, after: a}
          hold: {approval: Go, after: b}
    """)
    question(task)
    assert [hit.text for hit in task.memory.search("pear")] == ["shared pears"]
    task.approve("hold")

    assert (output(task)["a"], output(task)["b"]) == (
        [["diary", "apples"], "diary"],
        [["diary", "pears"], "diary"],
    )


def test_a_prompt_agent_searches_with_a_tool(desk, models, space, knowledge):
    knowledge.put("hours", "We open at nine.")
    models.script(Answer("", tool_calls=[{"name": "memory_search", "arguments": {"query": "opening"}}]))
    agents = {"clerk": {"model": "small", "tools": ["memory.search"]}}
    task = start(desk, space, "clerk", "When?", agents=agents)
    output(task)

    shown = json.loads(models.calls[-1].body["messages"][-1]["content"])
    assert shown == {"hits": [{"key": "hours", "version": 1, "text": "We open at nine."}]}
    assert [event.memory.key for event in task.events(types=["memory.read"])] == ["hours"]


@pytest.fixture(params=["cli", "python"])
def import_files(request, node, space, knowledge):
    """Returns the keys that got a new version, or raises `ValueError`."""

    def by_cli(*paths):
        done = node.cli("--json", "memory", "import", *paths, "--space", space, code=None)
        if done.returncode:
            raise ValueError(done.stderr)
        return [each["key"] for each in map(json.loads, done.stdout.splitlines()) if not each["unchanged"]]

    def by_sdk(*paths):
        return [each.key for each in knowledge.import_files(*paths) if not each.unchanged]

    return by_cli if request.param == "cli" else by_sdk


def test_an_import_stores_a_folder_once(node, space, knowledge, import_files, tmp_path):
    files = {
        "a.TXT": "\ufeffone\r\ntwo \x1b[31m".encode(),
        "docs/退款.md": "# 退款\n三十天内".encode("utf-16"),
        "faq.jsonl": b'{"key": "q1", "text": "first"}\r\n\r\n{"key": "q2", "text": "second", "id": 2}',
        "logo.png": b"\x89\0",
        ".git/notes.txt": b"hidden",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    assert import_files(tmp_path) == ["a.TXT", "docs/退款.md", "q1", "q2"]
    (tmp_path / "faq.jsonl").write_text('{"key": "q1", "text": "first"}\n{"key": "q2", "text": "changed"}')
    assert import_files(tmp_path, tmp_path / "a.TXT") == ["q2"]

    assert knowledge.get("a.TXT") == ("one\ntwo \x1b[31m", 1)
    [hit] = node.cli_json("memory", "search", "退款", "--space", space)
    assert (hit["key"], hit["text"]) == ("docs/退款.md", "# 退款\n三十天内")
    assert "\x1b" not in node.cli("memory", "search", "two", "--space", space).stdout


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.jsonl", b'{"key": "k", "text": "t"}\n{"key": "x"}', "b.jsonl:2 .*`text`"),
        ("b.jsonl", b"key,text", "b.jsonl:1 is not JSON"),
        ("b.jsonl", b'{"key": "a.txt", "text": "t"}', "both have the key"),
        ("b.txt", "退款".encode("gbk"), "b.txt is not UTF-8"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_stored(knowledge, import_files, tmp_path, name, content, message):
    (tmp_path / "a.txt").write_text("good")
    (tmp_path / name).write_bytes(content)

    with pytest.raises(ValueError, match=message):
        import_files(tmp_path)
    assert knowledge.entries() == []


@pytest.mark.stores("postgres")
def test_two_nodes_keep_one_index(shared_rig, node, desk, space, knowledge):
    other = shared_rig.server(node.config)
    before = index_sizes(shared_rig.store)

    def write(server):
        for round in range(8):
            value = json.dumps(f"tea round{round} " * 400)
            server.api.PutMemory(pb.PutMemoryRequest(place={"space": space}, key="k", value_json=value))
            assert server.api.SearchMemory(place={"space": space}, query="tea").hits

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [node, other]))

    assert {hit.version for hit in knowledge.search("tea", limit=100)} == {16}
    knowledge.delete("k")
    assert index_sizes(shared_rig.store) == before
    other.terminate()
