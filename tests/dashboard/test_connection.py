"""A task's page while its server comes and goes."""

import pytest
from harness.rig import Rig
from harness.server import output_of
from playwright.sync_api import Page, expect

from dashboard.browsing import Visit, follow, node, press, section

LIVE = """
name: live
steps:
  write: {agent: echo, input: {progress: 写作中, stream: [你好, 世界], gate: g, output: draft}}
  sign: {approval: Send it?, input: "${{ steps.write.output }}"}
output: ${{ steps.sign.output.value }}
"""


def approve_an_edit(page: Page) -> None:
    expect(node(page, "waiting", "sign")).to_be_visible()
    expect(section(page, "Output")).to_contain_text("draft")
    expect(page.locator(".toast")).to_be_empty()
    node(page, "waiting", "sign").click()
    press(page, "Edit")
    page.get_by_label("Text to approve").fill("定稿")
    press(page, "Approve")
    expect(page.locator("h1 .badge")).to_have_text("succeeded")


@pytest.mark.stores("sqlite")
def test_a_task_is_watched_live_through_a_restart(rig: Rig, visit: Visit) -> None:
    server = rig.server()
    page = visit(server.url, viewport={"width": 390, "height": 800})
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    task_id = server.submit(LIVE)
    follow(page, "live")
    node(page, "queued", "write").click()
    worker = rig.worker(server)
    expect(section(page, "Live")).to_contain_text("你好世界")

    server.kill()
    expect(page.get_by_text("Connection lost")).to_be_in_viewport(ratio=1)
    worker.open_gate("g")
    server.start()

    approve_an_edit(page)
    assert output_of(server.wait(task_id)) == "定稿"


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("loss", ["kill", "stall"])
def test_a_tasks_page_goes_on_at_another_node(rig: Rig, visit: Visit, loss: str) -> None:
    lost, other = rig.server(), rig.server()
    balancer = rig.proxy(lost)
    worker = rig.worker(other)
    task_id = other.submit(LIVE)
    page = visit(f"http://{balancer.address}/#/tasks/{task_id}?step=write")
    expect(node(page, "running", "write")).to_be_visible()

    balancer.target = other.address
    if loss == "kill":
        lost.kill()
    else:
        balancer.stall(new=False)
    worker.open_gate("g")

    approve_an_edit(page)
    assert output_of(other.wait(task_id)) == "定稿"
    follow(page, "Messages")
    expect(page.locator("a.message-row")).to_have_count(2)
