import asyncio

from agent import Article, Counts, counter

from ripieno.testing import FakeContext


def test_it_counts_words_in_any_letter_case():
    counts = asyncio.run(counter(FakeContext(), Article(text="One log, the Log.")))

    assert counts == Counts(words=4, commonest="log")
