"""A prompt agent's model gets images and PDFs as content parts."""

import base64
import json

import pytest

from files.helpers import MIB, noise, put

pytestmark = pytest.mark.stores("sqlite")

LOOK = "agents: {eye: {model: small, prompt: Look.}}\nsteps: {a: {agent: eye, input: '${{ input }}'}}"
IMAGE, PDF = noise(MIB + 1, 1), noise(1000, 2)


def encoded(content):
    return base64.b64encode(content).decode()


def test_images_and_pdfs_follow_the_text_and_other_files_stay_references(rig, provider):
    server = rig.server(provider.config())
    photo, paper = put(server, IMAGE, "a.png"), put(server, PDF, "b.pdf")
    input = {"photo": photo, "more": [paper, photo, put(server, b"zip", "c.zip")]}

    server.output(LOOK, input)

    text, *parts = provider.calls[0].body["messages"][-1]["content"]
    assert json.loads(text["text"]) == input
    assert parts == [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(IMAGE)}"}},
        {
            "type": "file",
            "file": {"filename": "b.pdf", "file_data": f"data:application/pdf;base64,{encoded(PDF)}"},
        },
    ]


def test_a_conversation_may_have_files_as_parts_and_anthropic_gets_them_in_its_own_form(rig, provider):
    server = rig.server(provider.config(api="anthropic"))
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "This?"}, put(server, IMAGE, "a.jpg")]},
        {"role": "assistant", "content": "A cat."},
        {"role": "user", "content": put(server, PDF, "b.pdf")},
    ]

    server.output(LOOK, {"messages": messages})

    first, _, last = (message["content"][-1] for message in provider.calls[0].body["messages"])
    assert (first["type"], first["source"]["data"]) == ("image", encoded(IMAGE))
    assert (last["type"], last["source"]["data"]) == ("document", encoded(PDF))


def test_the_model_is_not_asked_without_a_file_that_it_should_see(rig, provider):
    server = rig.server(f"{provider.config()}\n[limits]\npayload_bytes = {MIB}")
    photo = put(server, IMAGE, "a.png")
    forging = LOOK.replace("'${{ input }}'", "{$file: '${{ input }}'}")

    assert "limits.payload_bytes" in server.run(LOOK, photo).error.message
    assert "has no file" in server.run(forging, photo["$file"]).error.message
    assert not provider.calls

    quoting = f"Why does {json.dumps(photo)} fail?"
    server.output(LOOK, quoting)
    assert provider.calls[0].body["messages"][-1]["content"] == quoting
