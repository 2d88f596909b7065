"""`rescind ui` in Chromium.

Screenshots go to pytest's temporary folder, which --basetemp sets.
"""

import json
import signal
import subprocess
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from prefect import flow

from releases.json_values import lost_keys
from rescind.backends.params_file import render_params
from rescind.backends.prefect.server import prefect_server
from rescind.domain.params import Params
from rescind.service.review_pages import publish_review
from support.browser import chromium
from support.releases import RELEASES, recorded
from support.reviews import audit, registered_shelf
from support.workspaces import PROGRAMS, interruptible

PATIENCE = 60_000


@pytest.mark.slow
def test_mlflow_shows_the_versions_and_the_review_and_ctrl_c_leaves_nothing(tmp_path):
    shelf, registry = registered_shelf(tmp_path / "workspace")
    shelf.workspace.params_file.write_text(render_params(Params()))
    shelf.file("<script>")
    publish_review(shelf.workspace, registry, shelf.erase(audit()))
    registry.mirror(shelf.ledger.versions())
    with prefect_server(shelf.workspace) as server, server.connected():
        flow(name="erase", flow_run_name="earlier-run")(lambda: None)()

    command = [PROGRAMS / "rescind", "-C", shelf.workspace.root, "ui", "--json"]
    with interruptible(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            links = json.loads("".join(ui.stdout.readline() for _ in range(4)))
            assert lost_keys(recorded("services", RELEASES[0])["ui"], links) == []
            browse(links, tmp_path)
            servers = psutil.Process(ui.pid).children(recursive=True)
            sockets = [socket for server in servers for socket in server.net_connections()]
            assert {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end} == {"127.0.0.1"}
            for link in links.values():
                assert httpx.get(link.split("?")[0], trust_env=False).status_code == 403
            ui.send_signal(signal.SIGINT)
            assert ui.wait(90) == 0
        finally:
            # Leaving the block waits for the process, with no time limit.
            ui.kill()
    assert (len(servers), [server for server in servers if server.is_running()]) == (2, [])


def browse(links, folder):
    expect.set_options(timeout=PATIENCE)
    with chromium() as browser:
        page, hosts = browser.new_page(viewport={"width": 1800, "height": 1000}), set()
        page.set_default_timeout(PATIENCE)
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))

        # MLflow greets a new browser with a dialog.
        greeting = page.get_by_role("dialog").first
        page.add_locator_handler(greeting, lambda _: greeting.get_by_label("Close").first.click())
        page.goto(links["mlflow"])
        page.get_by_role("link", name="rescind", exact=True).click()
        for number, alias in ((1, "champion"), (2, "challenger")):
            expect(page.get_by_role("row").filter(has_text=f"Version {number}")).to_contain_text(f"@ {alias}")
        page.screenshot(path=folder / "mlflow-versions.png")

        page.get_by_role("link", name="Version 2").click()
        expect(page.get_by_role("link", name="Review page")).to_be_visible()
        page.screenshot(path=folder / "mlflow-version.png")
        for tag in ("parent", "requests", "method", "guarantee", "verdict", "data_before", "data_after", "review"):
            expect(page.get_by_text(f"rescind.{tag}", exact=True)).to_be_visible()

        page.goto(page.get_by_role("link", name="Review page").evaluate("link => link.href"))
        review = page.frame_locator("iframe")
        expect(review.locator(".verdict strong")).to_have_text("Pass")
        expect(review.locator("#requests")).to_contain_text("<script>")
        page.screenshot(path=folder / "mlflow-review.png")
        telemetry = page.evaluate("fetch('/ajax-api/3.0/mlflow/ui-telemetry').then(reply => reply.json())")
        assert telemetry["disable_ui_telemetry"]
        assert page.evaluate("fetch('/ajax-api/3.0/mlflow/assistant/config').then(reply => reply.status)") == 403

        page.goto(links["prefect"])
        expect(page.get_by_text("earlier-run").first).to_be_visible()
        page.screenshot(path=folder / "prefect.png")
    assert hosts - {None} == {"127.0.0.1"}
