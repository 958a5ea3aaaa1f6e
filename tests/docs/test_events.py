"""docs/events.md lists exactly the types of event that the server's source can log."""

import re

from harness.environment import ROOT

SOURCES = ["crates/machine/src", "src/runtime", "src/agents"]
# These are put together from a family and a status, so the source does not spell them out.
STATUSES = ["started", "succeeded", "failed", "cancelled", "skipped", "resumed"]
COMPOSED = {f"{family}.{status}" for family in ("task", "step", "part") for status in STATUSES} - {
    "task.skipped"
}
# Names of the same form that are no events.
BUILT_IN_TOOLS = {"memory.get", "memory.put", "memory.search"}
PLAN_FIELDS = {"repeat.max", "review.max_rounds", "supervise.max_rounds", "blackboard.max_turns"}


def types_in_the_source() -> set[str]:
    found = set(COMPOSED)
    for folder in SOURCES:
        for path in (ROOT / folder).rglob("*.rs"):
            if not re.search("test|simulation", str(path.relative_to(ROOT))):
                code = path.read_text("utf-8").split("#[cfg(test)]\nmod tests {")[0]
                found.update(re.findall(r'"([a-z]+\.[a-z_]+)"', code))
    return found - BUILT_IN_TOOLS - PLAN_FIELDS


def test_the_manual_lists_every_type_of_event():
    first_cells = re.findall(r"^\| ([^|]*) \|", (ROOT / "docs/events.md").read_text("utf-8"), re.MULTILINE)
    documented = set(re.findall(r"`([a-z]+\.[a-z_]+)`", " ".join(first_cells)))
    assert documented == types_in_the_source()
