"""Compares what clients were told, what agents did, what the provider saw and what the log says.

A restore loses the events that were committed after its backup. They are in the evidence, and each excuses
only what rested on it: a lost assignment one run of a handler, a lost call its bill, a lost ending the
replies that told of it. A loop whose attempt outlives a restore has holes in its journal, so a replay of it
may ask the model again and stop with `diverged`. It must still repeat no effect that the log has.
"""

from collections import Counter, defaultdict
from itertools import pairwise, zip_longest
from typing import NamedTuple

from tests.chaos.triggers import check_triggers
from tests.chaos.turns import PREFIX, check_turns

ENDED = ("succeeded", "failed", "cancelled")
STEP_ENDS = ("step.succeeded", "step.failed", "step.cancelled", "step.skipped")
# Those after which the step goes on.
ATTEMPT_ENDS = ("attempt.failed", "attempt.suspended", "attempt.released")


class Violation(NamedTuple):
    rule: str
    detail: str


def check(evidence):
    """Every `Violation` in the evidence of a run."""
    checks = [_tasks, _replies, _attempts, _results, _executions, _tokens, _budgets, _holds]
    checks += [_effects, _paid_replies, _signals, _restores, _watchers, _audit, check_turns]
    checks += [lambda evidence: check_triggers(evidence, set(_lost_submissions(evidence)))]
    found = [Violation(*violation) for each in checks for violation in each(evidence)]
    return found + [Violation("surprise", surprise) for surprise in evidence.surprises]


def _grouped(records, key):
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _successes(evidence):
    return {(entry.task, entry.step): entry for entry in evidence.log if entry.type == "step.succeeded"}


def lost_entries(evidence, *types):
    """The events that restores took out of the log, or those of the given types."""
    kept = {entry.mark for entry in evidence.log}
    entries = (entry for restore in evidence.restores for entry in restore.tail if entry.mark not in kept)
    return [entry for entry in entries if not types or entry.type in types]


def _lost_submissions(evidence):
    return Counter(entry.task for entry in lost_entries(evidence, "task.submitted"))


def _outran_its_journal(evidence, task):
    """Whether a loop's attempt went on, although a restore had lost a part of what it had done."""
    lost = [entry.sequence for entry in lost_entries(evidence) if entry.task == task]
    return bool(lost and evidence.orders[task].turns) and any(
        (entry.task, entry.type) == (task, "attempt.adopted")
        and entry.step in evidence.orders[task].steps
        and entry.sequence >= min(lost)
        for entry in evidence.log
    )


def _attempt(record):
    return record.task, record.step, record.attempt


def _tasks(evidence):
    """An acknowledged task is in the log once, and came to an end that its plan allows."""
    chains = _grouped(evidence.log, lambda entry: entry.task)
    successes = _successes(evidence)
    acknowledged = {reply.task for reply in evidence.replies}
    lost = _lost_submissions(evidence)
    for name, order in evidence.orders.items():
        task = evidence.tasks.get(name)
        if name not in acknowledged:
            yield "task stuck", f"no node ever took {name}"
        elif task is None and not chains[name] and lost[name]:
            continue
        elif task is None or not chains[name]:
            yield "task lost", f"{name} was acknowledged, and is gone"
        elif task.status not in ENDED:
            yield "task stuck", f"{name} is still {task.status}"
        elif task.code == "diverged" and _outran_its_journal(evidence, name):
            continue
        elif (task.status, task.code) not in order.endings:
            yield "wrong ending", f"{name} {task.status} {task.code}, and not one of {order.endings}"
        else:
            told = [(entry.type, entry.output) for entry in chains[name] if entry.type.startswith("task.")]
            if name.startswith(PREFIX):
                told = [each for each in told if each[0] != "task.started"]
            if told != [("task.submitted", None), (f"task.{task.status}", task.output)]:
                yield "wrong ending", f"{name} {task.status} with {task.output}, but the log has {told}"
            outputs = {
                step: successes[name, step].output for step in order.steps if (name, step) in successes
            }
            whole = len(outputs) == len(order.steps) and _leaves(task.output) == list(outputs.values())
            if task.status == "succeeded" and not whole:
                yield "wrong ending", f"{name} gave {task.output}, from the steps {outputs}"


def _leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list) else [value]


def _replies(evidence):
    """Nothing that a client was told is taken back."""
    lost = _grouped(lost_entries(evidence), lambda entry: entry.task)
    loss_times = {entry.mark: restore.time for restore in evidence.restores for entry in restore.tail}
    submissions = _lost_submissions(evidence)

    def rests_on_a_loss(reply):
        entries = lost[reply.task]
        if reply.status == "not_found":
            return any(
                each.type == "task.submitted" and reply.time > loss_times[each.mark] for each in entries
            )
        ending = (f"task.{reply.status}", reply.output)
        return any(
            (each.type, each.output) == ending and reply.ask_time < loss_times[each.mark] for each in entries
        )

    for name, heard in _grouped(evidence.replies, lambda reply: reply.task).items():
        replies = [reply for reply in heard if not rests_on_a_loss(reply)]
        if any(reply.status == "not_found" for reply in replies):
            yield "task lost", f"a node did not know {name} after it was acknowledged"
        if sum(reply.created for reply in heard) > 1 + submissions[name]:
            yield "task lost", f"{name} was created more than once"
        story = [*replies, evidence.tasks[name]] if name in evidence.tasks else replies
        ending = None
        for reply in story:
            now = (reply.status, reply.code, reply.output)
            if ending and now != ending:
                yield "reply taken back", f"{name} was {ending}, and then {now}"
                break
            ending = now if reply.status in ENDED else None


def _attempts(evidence):
    """A step has one attempt at a time, only that one is heard, and the step ends once."""
    steps = _grouped((entry for entry in evidence.log if entry.step), lambda entry: (entry.task, entry.step))
    for (task, step), entries in steps.items():
        latest, running, ended = 0, None, False
        for entry in entries:
            where = f"{task} {step}: event {entry.sequence}, {entry.type} of attempt {entry.attempt},"
            if entry.type == "attempt.assigned":
                if ended:
                    yield "finished step ran again", f"{where} follows the step's end"
                elif running or entry.attempt != latest + 1:
                    yield (
                        "attempts overlap",
                        f"{where} does not follow the end of attempt {entry.attempt - 1}",
                    )
                latest = running = entry.attempt
            elif entry.type in STEP_ENDS and ended:
                yield "step recorded twice", f"{where} follows the step's end"
            elif _speaks_for_an_attempt(entry) and entry.attempt != running:
                yield "ended attempt heard", f"{where} came while the running attempt was {running}"
            if entry.type in ATTEMPT_ENDS + STEP_ENDS:
                running = None
            ended |= entry.type in STEP_ENDS
        if not ended and task in evidence.tasks and evidence.tasks[task].status in ENDED:
            yield "task stuck", f"{task} ended, and its step {step} did not"


def _speaks_for_an_attempt(entry):
    # Not `call.ended`: money that was spent is charged however late.
    kinds = (
        "step.succeeded",
        "attempt.adopted",
        "call.started",
        "call.reused",
        "result.recorded",
        *ATTEMPT_ENDS,
    )
    return bool(entry.agent) and entry.type in kinds


def _results(evidence):
    """A recorded result is what the credited attempt did return, for the input that the log has."""
    finished = _grouped((run for run in evidence.executions if run.end_time), _attempt)
    successes = _successes(evidence)
    for (task, step), entry in successes.items():
        if not entry.agent:
            continue
        where = f"{task} {step}: attempt {entry.attempt}"
        runs = [run for run in finished[_attempt(entry)] if run.output == entry.output]
        source = successes.get((task, evidence.orders[task].reads.get(step)))
        if not runs:
            truth = [run.output for run in finished[_attempt(entry)]] or "nothing"
            yield "result miscredited", f"{where} returned {truth}, and the log has {entry.output}"
        elif source and all(run.previous != source.output for run in runs):
            yield "result miscredited", f"{where} answered {runs[0].previous}, and not {source.output}"


def _executions(evidence):
    """A handler runs once for each logged assignment at most, on recorded inputs, under its step's key."""
    lost = Counter(map(_attempt, lost_entries(evidence, "attempt.assigned")))
    assigned = {_attempt(entry) for entry in evidence.log if entry.type == "attempt.assigned"}
    successes = _successes(evidence)
    for (task, step, attempt), count in (Counter(map(_attempt, evidence.executions)) - lost).items():
        where = f"{task} {step}: attempt {attempt}"
        if (task, step) in successes and attempt > successes[task, step].attempt:
            yield "finished step ran again", f"{where} ran, after the one that succeeded"
        elif (task, step, attempt) not in assigned:
            yield "assignment not durable", f"{where} ran, and the log never assigned it"
        elif count > 1:
            yield "assignment not durable", f"{where} ran {count} times"

    lost_outputs = _grouped(lost_entries(evidence, "step.succeeded"), lambda entry: (entry.task, entry.step))
    for run in evidence.executions:
        if source := evidence.orders[run.task].reads.get(run.step):
            recorded = [successes[run.task, source]] if (run.task, source) in successes else []
            recorded += lost_outputs[run.task, source] if lost[_attempt(run)] else []
            if run.previous not in [entry.output for entry in recorded]:
                detail = f"{run.task} {run.step} read {run.previous}, which is not recorded"
                yield "assignment not durable", detail

    # A child's key comes from its request. One that was lost may come again under another name, and its
    # name may go to another request.
    children = Counter((e.task, e.step) for e in lost_entries(evidence, "step.started") if ":" in e.step)
    for key, runs in _grouped(evidence.executions, lambda run: run.idempotency_key).items():
        steps = {(run.task, run.step) for run in runs}
        alike = all((run.task, run.previous) == (runs[0].task, runs[0].previous) for run in runs)
        if len(steps - children.keys() if alike else steps) > 1:
            yield "idempotency key", f"{key} is the key of several steps"
    # A task that is submitted again after it was lost is a new one.
    submissions = _lost_submissions(evidence)
    for (task, step), runs in _grouped(evidence.executions, lambda run: (run.task, run.step)).items():
        if len({run.idempotency_key for run in runs}) > 1 + submissions[task] + children[task, step]:
            yield "idempotency key", f"{task} {step} had several keys"


def _tokens(evidence):
    """No two assignments have the same attempt id or key. No restore excuses that."""
    seen = {}
    for run in evidence.executions:
        for token in run.tokens:
            if seen.setdefault(token, run) is not run:
                yield "attempt id recurs", f"{_attempt(run)} has the id or key of {_attempt(seen[token])}"
                break


def _scopes(call):
    """What a call counts against: its task, its step, the `for_each` round that, and its agent."""
    steps = {"", call.step, call.step.partition("[")[0]}
    return [*((call.task, step) for step in steps), call.agent]


def _totals(calls, amount_of):
    totals = defaultdict(Counter)
    for call in calls:
        for scope in _scopes(call):
            totals[scope].update(amount_of(call))
    return totals


def _budgets(evidence):
    """Neither the provider's bill nor the ledger ever passes a limit, and the ledger covers the bill."""
    limits = {agent: account.limit for agent, account in evidence.accounts.items()}
    for order in evidence.orders.values():
        limits.update({(order.task, step): limit for step, limit in order.budgets.items()})

    def exceeds(scope, total):
        return any(total[unit] > most for unit, most in limits.get(scope, {}).items())

    charged = _totals(evidence.log, lambda entry: entry.charge)
    # A call whose hold was lost is forgotten. One whose hold was in the backup is charged again.
    lost_charges = {(entry.task, entry.call): entry.charge for entry in lost_entries(evidence, "call.ended")}
    forgotten = _totals(
        lost_entries(evidence, "call.started"),
        lambda entry: lost_charges.get((entry.task, entry.call), entry.hold),
    )
    for scope, whole_bill in _totals(evidence.requests, lambda request: request.usage).items():
        bill = whole_bill - forgotten[scope]
        if exceeds(scope, bill):
            yield "budget exceeded", f"the provider billed {scope} {dict(bill)}, over {limits[scope]}"
        if not bill <= charged[scope]:
            yield "call not charged", f"{scope} was billed {dict(bill)} and charged {dict(charged[scope])}"

    committed = defaultdict(Counter)
    for entry in evidence.log:
        for scope in _scopes(entry):
            if entry.type == "call.started":
                committed[scope].update(entry.hold)
                if exceeds(scope, committed[scope]):
                    detail = f"{entry.task} event {entry.sequence} takes {scope} to {dict(committed[scope])}"
                    yield "budget exceeded", f"{detail}, over {limits[scope]}"
            elif entry.type == "call.ended":
                committed[scope].subtract(entry.hold)
                committed[scope].update(entry.charge)


def _holds(evidence):
    """Every hold is settled once, and the totals are the sums of the charges."""
    calls = (entry for entry in evidence.log if entry.type in ("call.started", "call.ended"))
    for (task, call), entries in _grouped(calls, lambda entry: (entry.task, entry.call)).items():
        if (types := [entry.type for entry in entries]) != ["call.started", "call.ended"]:
            yield "hold leaked", f"call {call} of {task} has the events {types}"

    charged = _totals(evidence.log, lambda entry: entry.charge)
    balances = {**{(name, ""): task for name, task in evidence.tasks.items()}, **evidence.accounts}
    for scope, balance in balances.items():
        if any(balance.held.values()):
            yield "hold leaked", f"{scope} still holds {dict(balance.held)}"
        if balance.spent != charged[scope]:
            yield "wrong total", f"{scope} spent {dict(balance.spent)}, in charges of {dict(charged[scope])}"


def _loops(evidence):
    """Each loop's order, its events, and whether they must tell the whole of a run that succeeded."""
    chains = _grouped(evidence.log, lambda entry: entry.task)
    for name, order in evidence.orders.items():
        if order.turns:
            succeeded = any(entry.type == "task.succeeded" for entry in chains[name])
            yield order, chains[name], succeeded and not _outran_its_journal(evidence, name)


def _effects(evidence):
    """Each turn of a loop has one child and one recorded step, whose function does not run after that."""
    lost = Counter(map(_attempt, lost_entries(evidence, "attempt.assigned")))
    stepped = _grouped(evidence.stepped, lambda run: (run.task, run.turn))
    for order, entries, whole in _loops(evidence):
        children = [each for each in entries if each.type == "step.succeeded" and each.agent == "effect"]
        results = [each for each in entries if each.type == "result.recorded"]
        counts = {"call": Counter(e.output for e in children), "step": Counter(e.turn for e in results)}
        for kind, count in counts.items():
            for turn in (f"turn {number}" for number in range(1, order.turns + 1)):
                if count[turn] > 1:
                    yield "effect repeated", f"{order.task} made the {kind} of {turn} {count[turn]} times"
                elif whole and not count[turn]:
                    yield "effect missing", f"{order.task} succeeded without the {kind} of {turn}"
        for result in results:
            runs = stepped[order.task, result.turn]
            where = f"{order.task}: the step of {result.turn}, recorded by attempt {result.attempt},"
            # An attempt that a restore lost may have had a higher number, or the same.
            later = Counter(_attempt(run) for run in runs if run.attempt >= result.attempt)
            if later - lost - Counter([_attempt(result)]):
                yield "effect repeated", f"{where} ran in {[run.attempt for run in runs]}"
            elif not later[_attempt(result)]:
                yield "effect missing", f"{where} did not run in that attempt"


def _paid_replies(evidence):
    """No model call of a loop starts once the log has a reply for its turn."""
    for order, entries, _ in _loops(evidence):
        turns, answered = {}, set()
        for entry in entries:
            if entry.type == "call.started":
                turns[entry.call] = entry.turn
                if entry.turn in answered and not _outran_its_journal(evidence, order.task):
                    yield "reply paid twice", f"{order.task} event {entry.sequence} asks {entry.turn} again"
            elif entry.type == "call.ended" and not entry.code:
                answered.add(turns.get(entry.call))


def _signals(evidence):
    """A signal counts once however often it is sent, and one wait takes it."""
    for order, entries, whole in _loops(evidence):
        received = Counter(each.output for each in entries if each.type == "signal.received")
        ended = (each for each in entries if each.type == "step.succeeded" and ":wait" in each.step)
        taken = Counter(each.output for each in ended if each.output is not None)
        for value in {*order.signals, *received, *taken}:
            counts = received[value], taken[value]
            if counts != (1, 1) and (whole or counts not in ((0, 0), (1, 0))):
                yield "signal miscounted", f"{value} was received {counts[0]} times and taken {counts[1]}"


def _restores(evidence):
    """A restore cuts the log at one point, and a cursor is refused only if it lies beyond that."""
    lost = {entry.mark for entry in lost_entries(evidence)}
    for restore in evidence.restores:
        for earlier, later in pairwise(restore.tail):
            if earlier.mark in lost and later.mark not in lost:
                yield "event missed", f"a restore lost {earlier.mark}, and kept {later.mark} after it"
    for name, marks in evidence.refused.items():
        for mark in marks:
            if mark not in lost:
                yield "cursor refused", f"{name} could not go on from {mark}, which no restore lost"


def _watchers(evidence):
    """Each watcher received the log: every event, once, in order. It kept none that was lost."""
    readings = {**evidence.watched, "the last reading": [entry.mark for entry in evidence.log]}
    for name, marks in readings.items():
        for index, (seen, logged) in enumerate(zip_longest(marks, evidence.exported)):
            if seen != logged:
                yield "event missed", f"event {index} of {name} is {seen}, and of the export {logged}"
                break


def _audit(evidence):
    for flaw in evidence.flaws:
        yield "audit fails", flaw
    for task, marks in _grouped(evidence.exported, lambda mark: mark[0]).items():
        if [sequence for _, sequence, _ in marks] != list(range(1, len(marks) + 1)):
            yield "audit fails", f"the events of {task} are not numbered from 1 without gaps"
