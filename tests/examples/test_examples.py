"""The examples give what their index says, when run as it says."""

from docs.blocks import blocks_of
from docs.reader import follow
from harness.environment import ROOT

INDEX = "examples/README.md"
TEXT = (ROOT / INDEX).read_text("utf-8")


def test_every_example_gives_the_output_in_the_index(rig):
    follow(rig, TEXT, INDEX)


def test_the_index_runs_every_example():
    commands = "".join(block.text for block in blocks_of(TEXT, INDEX) if "run" in block.marks)
    plans = [str(path.relative_to(ROOT)) for path in ROOT.glob("examples/*/plan.yaml")]
    assert plans
    assert [plan for plan in plans if f"ripieno run {plan}" not in commands] == []
