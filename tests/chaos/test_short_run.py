from tests.chaos import report
from tests.chaos.checker import check
from tests.chaos.run import run


def test_every_promise_holds_through_each_kind_of_fault(rig):
    evidence = run(rig, count=11, seed=1, largest=400_000)

    assert check(evidence) == []
    figures = report.figures(evidence)
    assert len(figures["faults"]) == {"sqlite": 7, "postgres": 8}[rig.store.kind]
    assert figures["tasks"]["succeeded"] > 0
    assert figures["large steps"] > 0
    assert set(figures["steps recorded by loops"]) == {"python-looper", "go-looper"}
    assert figures["signals"] > 0
    assert figures["turns"]["succeeded"] > 3
    assert figures["scheduled runs"] > 1 and figures["messages published"] > 1
    assert len(evidence.restores) == 1
    assert figures["calls at the provider"] > 0
    assert figures["unanswered calls"].total() > 0
