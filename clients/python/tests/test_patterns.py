import json
from dataclasses import dataclass

import pytest

from ripieno._worker.agent import Agent
from ripieno.patterns import Direction, Issue, Review, ReviewRequest


@dataclass
class Article:
    text: str


def test_a_pattern_takes_the_plans_own_types():
    def critic(ctx, input: ReviewRequest[int, Article]) -> Review: ...

    agent = Agent(critic)
    draft = agent.decode('{"input": 1, "output": {"text": "a"}, "checklist": null, "later": 0}')
    assert draft == ReviewRequest(1, Article("a"))
    review = Review([Issue(item="tone", detail="rude")])
    assert json.loads(agent.encode(review)) == {"issues": [{"item": "tone", "detail": "rude"}]}


def test_without_them_it_takes_any_json():
    def critic(ctx, input: ReviewRequest): ...

    assert Agent(critic).decode('{"input": null, "output": [{}], "checklist": ["a"]}').output == [{}]


@pytest.mark.parametrize("fields", [{}, {"plan": {"steps": {}}, "done": 1}])
def test_a_direction_is_a_plan_or_the_result(fields):
    with pytest.raises(ValueError, match="either `plan` or `done`"):
        Direction(**fields)
