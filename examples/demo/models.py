"""Chooses the demo's model: the one that OPENAI_* name, or else a small local one."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from scripts import SetupError, local_model

HOSTED_MODEL = "gpt-6-luna"
# Copying a sentence needs no reasoning.
HOSTED_CONFIG = f'[models.{HOSTED_MODEL}]\nprovider = "openai"\noptions = {{ reasoning_effort = "none" }}\n'

_OTHER_MODELS = "set OPENAI_API_KEY, or OPENAI_BASE_URL and OPENAI_MODEL"


@dataclass(frozen=True)
class Model:
    """`passages` is how many it reads for a question. `config` is the server's; `note` follows the bill."""

    name: str | None
    passages: int
    config: str = ""
    note: str = ""


def choose(stack: ExitStack, folder: Path) -> Model:
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        name = os.environ.get("OPENAI_MODEL") or HOSTED_MODEL
        print(f"Model: {name}, from the provider in OPENAI_*. OPENAI_MODEL chooses another.")
        note = "A model that is not in the server's price list counts as free. docs/models.md sets a price."
        return Model(name, passages=5, config=HOSTED_CONFIG if name == HOSTED_MODEL else "", note=note)
    print("Model: SmolLM2-360M on this machine. It is tiny, and often makes things up.")
    try:
        return local(stack, folder)
    except SetupError as error:
        print(f"The local model cannot be had: {error}\nThe best passage will stand as each answer.")
        return Model(None, passages=1, note=f"There was no model. To use one, {_OTHER_MODELS}.")


def local(stack: ExitStack, folder: Path) -> Model:
    """Serves the local model until `stack` is closed."""
    base_url = stack.enter_context(local_model.serve("360M", folder / "model.log"))
    config = Path(__file__).with_name("local.toml").read_text(encoding="utf-8")
    config = config.replace("http://127.0.0.1:8080/v1", base_url)
    note = f"The local model is free. For a better one, {_OTHER_MODELS}."
    return Model("small", passages=1, config=config, note=note)
