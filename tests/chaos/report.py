"""What a run exercised. A run without violations says little unless these are well above zero."""

from collections import Counter

from tests.chaos.checker import ATTEMPT_ENDS, STEP_ENDS, lost_entries
from tests.chaos.plans import BULKY, LATECOMER, LOOPERS
from tests.chaos.triggers import SCHEDULED, submissions
from tests.chaos.turns import PREFIX


def figures(evidence):
    types = Counter(entry.type for entry in evidence.log)
    failures = Counter(entry.code for entry in evidence.log if entry.type == "attempt.failed")
    return {
        "faults": evidence.faults,
        "tasks": Counter(f"{task.status} {task.code}".strip() for task in evidence.tasks.values()),
        "events": len(evidence.log),
        "events lost to restores": len(lost_entries(evidence)),
        "cursors refused": sum(map(len, evidence.refused.values())),
        "large steps": sum(entry.type == "step.succeeded" and entry.agent == BULKY for entry in evidence.log),
        "scheduled runs": len(submissions(evidence.log, SCHEDULED)),
        "messages published": len(evidence.published),
        "handler runs": len(evidence.executions),
        "failed attempts": failures,
        "adopted attempts": types["attempt.adopted"],
        "suspended attempts": types["attempt.suspended"],
        "released attempts": types["attempt.released"],
        "loops finished": Counter(
            entry.agent
            for entry in evidence.log
            if entry.type == "step.succeeded" and entry.agent in LOOPERS.values()
        ),
        "steps recorded by loops": Counter(e.agent for e in evidence.log if e.type == "result.recorded"),
        "turns": Counter(task.status for name, task in evidence.tasks.items() if name.startswith(PREFIX)),
        "signals": types["signal.received"],
        "late results": _late_results(evidence),
        "calls at the provider": len(evidence.requests),
        "calls charged as estimates": sum(entry.estimated for entry in evidence.log),
        "replies reused": types["call.reused"],
        "unanswered calls": evidence.setbacks,
    }


def _late_results(evidence):
    """Handlers that returned while a later attempt at their step was running: only fencing stops those."""
    spans, running = {}, {}
    for entry in evidence.log:
        step = entry.task, entry.step
        if entry.type == "attempt.assigned":
            running[step] = entry
        elif entry.type in ATTEMPT_ENDS + STEP_ENDS and step in running:
            spans.setdefault(step, []).append((running.pop(step), entry.time))
    return Counter(
        "from the latecomer" if assigned.agent == LATECOMER else "from SDK workers"
        for run in evidence.executions
        for assigned, end_time in spans.get((run.task, run.step), [])
        if run.end_time and assigned.attempt > run.attempt and assigned.time <= run.end_time <= end_time
    )


def lines(evidence):
    for name, value in figures(evidence).items():
        if isinstance(value, Counter):
            value = f"{value.total()} ({', '.join(f'{count} {kind}' for kind, count in value.most_common())})"
        yield f"  {name:<28}{value}".removesuffix(" ()")
