"""The local judge's decisions, on a model that knows only the pairs that a test tells it."""

import pytest

from ripieno.judge._fields import misreads_a_field
from ripieno.judge._verdicts import Scores, decide
from ripieno.judge._words import count_words, covering
from ripieno.patterns import ClaimCheck

ENTAILED, NEUTRAL = Scores(0.99, 0.001), Scores(0.001, 0.001)


class Knowing:
    """Finds a claim entailed by a premise that has all of the given words."""

    def __init__(self, *needed, otherwise=NEUTRAL):
        self.needed, self.otherwise, self.read = needed, otherwise, []

    def fits(self, pair):
        return len(pair.premise) + len(pair.claim) <= 400

    def score(self, pairs):
        assert all(map(self.fits, pairs))
        self.read += pairs
        return {pair: ENTAILED if self.entails(pair) else self.otherwise for pair in pairs}

    def entails(self, pair):
        return all(word in pair.premise for word in self.needed) and "invented" not in pair.claim


def verdicts(model, *claims):
    asked = [ClaimCheck(text=text, passages=passages) for text, passages in claims]
    return [(each.supported, each.passage) for each in decide(asked, model)]


def test_each_claim_gets_its_verdict_and_passage_in_order():
    passages = ["It rained.", "Acme opened a plant in Oslo."]
    claims = [("Acme invented tea.", passages), ("Acme has an Oslo plant.", passages), ("Acme is big.", [])]
    assert verdicts(Knowing("Oslo"), *claims) == [(False, None), (True, 1), (False, None)]


def test_only_a_doubtful_claim_is_read_again_with_all_its_passages():
    claim = ("Ada won the prize.", ["She won the prize.", "It went to Lovelace."])
    sure, doubtful = Knowing("prize"), Knowing("Lovelace")
    assert verdicts(sure, claim) == verdicts(doubtful, claim) == [(True, 0)]
    assert [pair.premise for pair in sure.read] == ["She won the prize."]
    assert [pair.premise for pair in doubtful.read][1:] == ["She won the prize. It went to Lovelace."]


def test_a_contradiction_or_new_words_tip_a_doubtful_claim():
    passages = ["The kettle is made of steel."]
    same, new = ("The kettle is steel.", passages), ("The kettle looks elegant and costly.", passages)
    assert verdicts(Knowing("?", otherwise=Scores(0.01, 0.1)), same, new) == [(True, 0), (False, None)]
    assert verdicts(Knowing("?", otherwise=Scores(0.01, 0.9)), same) == [(False, None)]


def test_the_model_picks_the_passage_of_a_claim_in_another_language():
    assert verdicts(Knowing("Oslo"), ("工厂在奥斯陆。", ["It rained.", "The plant is in Oslo."])) == [
        (True, 1)
    ]


@pytest.mark.parametrize("place", range(0, 3001, 125))
def test_support_is_found_anywhere_in_a_long_passage(place):
    passage = "x" * place + " The plant is in Oslo. " + "x" * (3000 - place)
    assert verdicts(Knowing("The plant is in Oslo."), ("Oslo has the plant.", [passage])) == [(True, 0)]


def test_every_part_of_a_long_claim_needs_support():
    long, passages = "The plant is in Oslo, " * 100, ["The plant is in Oslo."]
    assert verdicts(Knowing("Oslo"), (long, passages), (long + "invented", passages)) == [
        (True, 0),
        (False, None),
    ]


def test_the_covering_passages_add_words_in_either_language():
    passages = ["Red widgets sold well.", "Red widgets sold.", "They came from Oslo.", "工厂生产电池。"]
    assert covering("Oslo's red widgets sold well.", passages) == [0, 2]
    assert covering("电池很好。", passages) == [3]
    assert count_words("According to the text, 5 widgets are selling cheaply.", but_not_in=passages) == 2
    assert count_words("工厂的电池是高端的。", but_not_in=passages) == 1


@pytest.mark.parametrize(
    ("claim", "more", "misreads"),
    [
        ("It has a warranty.", [], True),
        ("It has no warranty, but it is water-proof.", [], True),
        ("It is not in stock.", [], True),
        ("该产品支持包邮。", [], True),
        ("It comes without a warranty, and isn't waterproof.", [], False),
        ("Whether it is in stock is not known.", [], False),
        ("该产品不包邮。", [], False),
        ("It has a lid.", [], False),
        ("It has a warranty.", ["name: Pot; has warranty: yes"], False),
        ("It has a warranty.", ["Since May we give a warranty."], False),
    ],
)
def test_a_claim_may_not_affirm_a_false_field_or_decide_a_null_one(claim, more, misreads):
    record = "name: Kettle; has warranty: no; has lid: yes; Water Proof: no; in stock: unknown; 包邮: no"
    assert misreads_a_field(claim, [record, *more]) == misreads
    if misreads:
        assert verdicts(Knowing(), (claim, [record])) == [(False, None)]
