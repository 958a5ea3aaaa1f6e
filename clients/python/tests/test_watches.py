"""What `text()` makes of a connection that starts again."""

from ripieno._client.watches import TextWatch
from ripieno.v1.reply_pb2 import WatchReplyResponse

HEARTBEAT = WatchReplyResponse()


def asks(question):
    return WatchReplyResponse(waiting={"question": question, "question_id": question})


def questions(*connections):
    watch = TextWatch("t")
    return [
        event.question
        for responses in connections
        for number, response in enumerate(responses)
        for event in watch.read(response, is_first=number == 0)
    ]


def test_a_question_that_is_still_open_is_not_told_again():
    assert questions([asks("a"), HEARTBEAT], [asks("a"), HEARTBEAT, HEARTBEAT], [asks("b")]) == ["a", "b"]


def test_a_question_that_was_answered_meanwhile_is_taken_back():
    assert questions([asks("a"), HEARTBEAT], [HEARTBEAT, HEARTBEAT]) == ["a", ""]
