"""The checker's rules for conversations. A turn's task is named `talk-CONVERSATION-NUMBER`."""

from collections import defaultdict

PREFIX = "talk-"
# How many of a conversation's messages a turn sees, its own included.
REMEMBERED = 4

_ENDS = ("task.succeeded", "task.failed", "task.cancelled")


def conversations(log):
    """The entries of each conversation, in the order of their commits."""
    found = defaultdict(list)
    for entry in log:
        if entry.task.startswith(PREFIX):
            found[entry.task.rpartition("-")[0]].append(entry)
    return found


def check_turns(evidence):
    """Turns run one at a time in the order in which they were sent, and each sees those that succeeded.

    A restore excuses nothing: what it keeps is a beginning of the log, so the rules hold for the result.
    """
    for entries in conversations(evidence.log).values():
        open_turns, succeeded, latest = [], [], -1
        for entry in entries:
            if entry.type == "task.submitted":
                number = int(entry.task.rpartition("-")[2])
                if number < latest:
                    yield "turn out of order", f"{entry.task} was accepted after turn {latest}"
                latest = number
                open_turns.append(entry.task)
            elif entry.type in _ENDS:
                open_turns = [turn for turn in open_turns if turn != entry.task]
                succeeded += [entry.task] if entry.type == "task.succeeded" else []
            elif entry.type in ("attempt.assigned", "step.succeeded") and open_turns[:1] != [entry.task]:
                yield "turn out of order", f"{entry.task} ran {entry.step} while {open_turns} were open"
            elif (entry.type, entry.step) == ("step.succeeded", "seen"):
                expected = [*succeeded, entry.task][-REMEMBERED:]
                if entry.output != expected:
                    yield "turn's history", f"{entry.task} saw {entry.output}, and not {expected}"
