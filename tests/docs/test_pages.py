"""Every page works as written, and a page that does not is caught."""

import re
from dataclasses import replace

import pytest
from harness.environment import ROOT

from docs.blocks import blocks_of
from docs.reader import follow

pytestmark = pytest.mark.stores("sqlite")

MANUAL = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))
PAGES = ["README.md", "README.zh.md", *MANUAL]
TRANSLATIONS = [page for page in PAGES if page.endswith(".zh.md")]


@pytest.mark.timeout(1800)  # The first page that needs the model downloads it.
@pytest.mark.parametrize("page", [page for page in PAGES if page not in TRANSLATIONS])
def test_the_examples_of_a_page_work(rig, page):
    follow(rig, (ROOT / page).read_text("utf-8"), page)


def code_of(page):
    """The page's blocks without their comments, which a translation may translate."""
    return [
        replace(block, place="", text=re.sub(r" +# .*", "", block.text))
        for block in blocks_of((ROOT / page).read_text("utf-8"), page)
    ]


@pytest.mark.parametrize("page", TRANSLATIONS)
def test_a_translation_has_the_examples_of_its_original(page):
    assert code_of(page) == code_of(page.replace(".zh.md", ".md"))


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text("utf-8")
    pages = [page.removeprefix("docs/") for page in MANUAL if page != "docs/README.md"]
    assert [page for page in pages if f"]({page})" not in index] == []


@pytest.mark.parametrize(
    "markdown",
    [
        "```yaml\nname: t\nsteps: {a: {agnet: echo}}\n```",
        "```yaml invalid\nname: t\nsteps: {a: {agent: echo}}\n```",
        "```toml\n[server]\nleese = 1\n```",
        "```sh run\nfalse\ntrue\n```",
        "```python run\nraise SystemExit(1)\n```",
        "```sh run\necho one\n```\n```text output\nt…o\n```",
        "```sh rnu\ntrue\n```",
    ],
)
def test_a_wrong_example_fails_with_its_place(rig, markdown):
    with pytest.raises(AssertionError, match=r"^page\.md:\d+: "):
        follow(rig, markdown, "page.md")


@pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md", "examples/README.md"])
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
