"""One run: start everything, deal the faults, let the load end, and gather the evidence."""

import contextlib
import functools
import itertools
import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
from harness.api import Api, pb
from harness.provider import Answer
from harness.waiting import until

from tests.chaos import faults, plans
from tests.chaos.clients import Client, Watcher, amount_of, entry_of, reply_of, signal_of
from tests.chaos.evidence import Account, Evidence, Execution, Request, Stepped, amount
from tests.chaos.latecomer import Latecomer
from tests.chaos.publisher import Publisher
from tests.chaos.restores import Restorer
from tests.chaos.talker import Talker
from tests.chaos.turns import PREFIX

# A task that has not ended this long after the last fault is stuck.
_SETTLING = 60


def run(rig, count, seed, announce=lambda _line: None, largest=plans.LARGEST):
    """Deals `count` faults to a deployment on the rig's store, and returns the `Evidence`.

    `largest` is the size of the largest payloads, in bytes.
    """

    def dice(purpose):
        return random.Random(f"{seed} {purpose}")

    # Enough for about half of the run, so that one budget runs out across tasks and nodes.
    limits = {"miser": {"tokens": 150 * count}, "talker": {}}
    provider = rig.provider(functools.partial(_answer, dice("provider"), itertools.count()))
    config = f'[server]\nlease = "{plans.LEASE * 1000:.0f}ms"\n'
    config += f'suspend_after = "{plans.SUSPEND_AFTER * 1000:.0f}ms"\n{provider.config()}'
    config += f"[agents.miser]\nbudget = {{ tokens = {limits['miser']['tokens']} }}\n"
    postgres = getattr(rig.store, "postgres", None)
    servers = [rig.server(config) for _ in range(3 if postgres else 1)]
    addresses = [server.address for server in servers]
    workers = _start_workers(rig, servers[0], addresses)
    nodes = [faults.Node(server) for server in servers]
    restorer = Restorer(rig, nodes, rig.server(config, start=False))
    dealer = faults.Faults(nodes, workers, postgres, restorer, dice("faults"))

    apis = [rig.enter_context(Api(address)) for address in addresses]
    closing, done = threading.Event(), threading.Event()
    turns = [plans.KINDS[index:] + plans.KINDS[:index] for index in range(len(plans.KINDS))]
    turns += [[plans.slow]] * 4
    turns += [[functools.partial(plans.loop, language=language)] for language in plans.LOOPERS] * 2
    large = [functools.partial(kind, largest=largest) for kind in plans.LARGE_KINDS]
    turns += [large]
    clients = [Client(f"c{index}", apis, dice(f"route {index}"), done) for index in range(len(turns))]
    talkers = [Talker(f"{PREFIX}{name}", apis, dice(f"route {name}"), done) for name in "abc"]
    watchers = [Watcher(f"the {stay} s watcher", apis, dice(stay), done, stay=stay) for stay in (0.3, 4)]
    latecomer = Latecomer(addresses, dice("latecomer"))
    publisher = Publisher("the publisher", apis, dice("publisher"), done)
    publisher.store_plans()

    with ThreadPoolExecutor(len(clients) + len(talkers) + len(watchers) + 2) as pool:
        try:
            load = [
                pool.submit(client.work, kinds, dice(client.name), closing, 2 if kinds is large else 0.5)
                for client, kinds in zip(clients, turns, strict=True)
            ]
            load += [pool.submit(talker.talk, dice(talker.name), closing) for talker in talkers]
            clients += talkers
            load.append(pool.submit(publisher.work, closing))
            others = [pool.submit(latecomer.serve, done), *(pool.submit(each.watch) for each in watchers)]
            dealer.deal(count, announce)
            closing.set()
            wait(load, _SETTLING)
            _settle(servers[0], clients, watchers)
        finally:
            closing.set()
            done.set()
    for thread in load + others:
        thread.result()

    callers = [*clients, *watchers, publisher]
    orders = {order.task: order for client in clients for order in client.orders}
    exported = _exported(servers[0])
    flaws = servers[-1].api.VerifyAudit(timeout=300).flaws
    return Evidence(
        orders=orders,
        replies=[reply for client in clients for reply in client.replies],
        executions=_executions(workers[0].process.records(), orders) + latecomer.executions,
        requests=[_request(call) for call in provider.calls],
        watched={watcher.name: watcher.marks for watcher in watchers},
        tasks=_tasks(servers[-1]),
        accounts=_accounts(servers[-1], limits),
        log=_log(servers[-1], len(exported)),
        exported=exported,
        flaws=[f"{flaw.task_id} event {flaw.sequence}: {flaw.message}" for flaw in flaws],
        restores=restorer.restores,
        stepped=[
            Stepped(record["task_id"], record["step"], record["attempt"], record["input"])
            for record in workers[0].process.records("stepped")
        ],
        published=publisher.published,
        refused={watcher.name: watcher.refused for watcher in watchers},
        surprises=[surprise for party in (dealer, *callers) for surprise in party.surprises],
        faults=dealer.dealt,
        setbacks=sum((caller.setbacks for caller in callers), Counter()),
    )


def _start_workers(rig, server, addresses):
    def launcher(index, language):
        first = index % len(addresses)
        address = ",".join(addresses[first:] + addresses[:first])

        served = (*plans.AGENTS, plans.LOOPERS[language])

        def launch(version):
            agents = {agent: {"slots": 5, "version": version} for agent in served}
            agents[plans.BULKY] = {"slots": 2, "version": version, "script": {"sleep": 0.2}}
            return rig.worker(server, agents, language=language, address=address, wait=False)

        return launch

    workers = [faults.Worker(launcher(*each)) for each in enumerate(["python", "go", "python", "go"])]
    until(lambda: (agent := server.agents().get("quick")) and len(agent.workers) == len(workers))
    return workers


def _settle(server, clients, watchers):
    """Gives holds time to be settled and watchers to catch up. The checker reports those that do not.

    The same goes for tasks that a restore opened again after their clients had seen them end.
    """
    statuses = (pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_WAITING)
    signals = {order.task: order.signals for client in clients for order in client.orders}
    for task in _listed(server):
        for value in signals.get(task.task_id, ()) if task.status in statuses else ():
            # It may have ended since it was listed.
            with contextlib.suppress(grpc.RpcError):
                server.api.SignalTask(task_id=task.task_id, **signal_of(value))
    with contextlib.suppress(AssertionError):
        until(lambda: not any(task.status in statuses for task in _listed(server)), timeout=_SETTLING)
    with contextlib.suppress(AssertionError):
        until(lambda: not any(budget.held.calls for budget in server.api.ListBudgets().budgets))
    last = _exported(server)[-1:]
    with contextlib.suppress(AssertionError):
        until(lambda: all(watcher.marks[-1:] == last for watcher in watchers))


def _exported(server):
    """The marks of an export, which is read piece by piece as its payloads may not fit in memory."""
    marks, rest = [], b""
    for piece in server.api.ExportAudit(timeout=300):
        *lines, rest = (rest + piece.data).split(b"\n")
        marks += [(line["task_id"], line["sequence"], line["hash"]) for line in map(json.loads, lines)]
    return marks


def _answer(dice, wordings, call):
    if dice.random() < 0.05:
        return Answer("try again", status=503)
    # Close to the hold, so that one call too many shows in the tokens.
    tokens = 64 + len(call.body["messages"][0]["content"])
    pieces = ["wording ", str(next(wordings))]
    return Answer(pieces, input_tokens=tokens, output_tokens=call.cap, delay=dice.uniform(0, 0.5))


def _request(call):
    usage = amount()
    if call.answer.status == 200:
        used = call.answer.input_tokens, call.output_tokens
        usage = amount(sum(used), 1000 * used[0] + 2000 * used[1], 1)
    return Request(*call.body["messages"][0]["content"].split(maxsplit=3)[:3], usage)


def _executions(records, orders):
    executions, latest = [], {}
    for record in records:
        attempt = record["task_id"], record["step"], record["attempt"]
        # After a restore an attempt's number may be used again, even in the same process.
        script, name = record["input"], (*attempt, record["pid"], record["key_digest"])
        if record["event"] == "started":
            previous = script and script.get("previous")
            tokens = tuple(record[field] for field in ("attempt_id", "key_digest") if field in record)
            latest[name] = Execution(*attempt, record["idempotency_key"], previous, tokens=tokens)
            executions.append(latest[name])
        elif record["event"] == "finished":
            outputs = orders[record["task_id"]].outputs
            latest[name].output = outputs.get(record["step"]) or plans.output_of(script, record["attempt"])
            latest[name].end_time = record["time"]
    return executions


def _tasks(server):
    return {task.task_id: reply_of(server.task(task.task_id)) for task in _listed(server)}


def _listed(server):
    token = ""
    while True:
        page = server.api.ListTasks(page_size=1000, page_token=token)
        yield from page.tasks
        if not (token := page.next_page_token):
            return


def _accounts(server, limits):
    budgets = {budget.scope.removeprefix("agent:"): budget for budget in server.api.ListBudgets().budgets}
    return {
        agent: Account(limit, amount_of(budgets[agent].spent), amount_of(budgets[agent].held))
        for agent, limit in limits.items()
    }


def _log(server, count):
    logged = (event for event in server.watch(from_start=True, timeout=300) if event.sequence)
    return [entry_of(event, server.api) for event in itertools.islice(logged, count)]
