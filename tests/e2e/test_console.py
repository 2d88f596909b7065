"""Each role's work in Chromium. With RESCIND_SCREENS=FOLDER, every screen is saved there at two widths."""

import os
import re
from datetime import date, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rescind.flows.erase import erase_flow
from support.browser import chromium
from support.service import NAMES, serving, set_params, until, until_idle
from support.workspaces import request, run, states, statuses

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def sign_in(browser):
    """Gives a page on which no script ran and nothing was fetched from elsewhere, as is checked at the end."""
    contexts, surprises = [], []

    def signed_in(service, role):
        contexts.append(browser.new_context(base_url=service.url))
        page = contexts[-1].new_page()
        page.on("dialog", lambda dialog: surprises.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith((service.url, "data:")) or surprises.append(sent.url))
        page.goto("/requests")
        look_at(page, "sign-in")
        page.keyboard.type(service.tokens[role])
        page.keyboard.press("Enter")
        expect(page.locator(".who")).to_contain_text(NAMES[role])
        return page

    yield signed_in
    for context in contexts:
        context.close()
    assert surprises == []


def look_at(page, name):
    for width in (375, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("RESCIND_SCREENS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def posted(page, path, **fields):
    """As a page of the user's own would send it, with their form key."""
    key = page.locator("[name=key]").first.input_value()
    return page.request.post(path, form={"key": key} | fields, max_redirects=0).status


def test_an_officer_files_holds_searches_erases_and_hands_over_a_receipt(workspace, sign_in, rescind_check, tmp_path):
    set_params(workspace, {"issuer.name": "The clinic", "issuer.contact": "privacy@example.org"})
    with serving(workspace) as service:
        page = sign_in(service, "officer")
        click(page, "File a request", "link")
        look_at(page, "file")
        page.get_by_label("Reference").first.fill(MARKUP)
        page.get_by_label("Identifiers").fill("s5\nnobody")
        page.get_by_label("Received on").fill(str(date.today() - timedelta(40)))
        click(page, "File it")
        expect(page.locator("dd").first).to_have_text(MARKUP)
        look_at(page, "ticket")

        page.goto("/file")
        table = f"subject,ticket,received\ns6,case-b,{date.today() - timedelta(27)}\ns7,case-c,{date.today()}\n"
        page.get_by_label("File", exact=True).set_input_files(
            {"name": "march.csv", "mimeType": "text/csv", "buffer": table.encode()}
        )
        click(page, "Import")
        expect(page.get_by_role("status")).to_contain_text("New tickets: 2")
        look_at(page, "imported")
        click(page, "Requests", "link")
        expect(page.locator(".tile")).to_have_text(
            [re.compile(text) for text in ("2 Overdue", "1 Due", "4 Not", "0 On")]
        )
        look_at(page, "requests")

        for subject, actions in {"s6": ["Put on hold", "Extend the due date"], "s7": ["Refuse"]}.items():
            page.goto("/requests")
            page.get_by_role("searchbox").fill(subject)
            page.keyboard.press("Enter")
            expect(page.locator("tbody tr")).to_have_count(1)
            assert subject not in page.url
            look_at(page, "search")
            page.locator("tbody a").click()
            for action in actions:
                page.get_by_label("Reason").fill(MARKUP)
                click(page, action)
                expect(page.locator(".timeline li").last).to_contain_text(MARKUP)
                look_at(page, "request-changed" if subject == "s6" else "request-refused")

        click(page, "Models", "link")
        click(page, "Erase now")
        until(lambda: states(workspace) == ["closed", "unmatched", "held", "refused"], service)
        until_idle(service)
        page.goto("/requests")
        with page.expect_download() as export:
            click(page, "a copy", "link")
        for number, paper in ((2, "statement"), (1, "receipt")):
            page.goto(f"/models/a copy/requests/R{number}")
            look_at(page, f"request-with-{paper}")
            with page.expect_download() as download:
                click(page, "Download it", "link")
            rescind_check(download.value.path())
            click(page, f"Open the {paper}", "link")
            look_at(page, paper)
        page.set_viewport_size({"width": 375, "height": 800})
        for text in ("The clinic", "privacy@example.org", "What was deleted"):
            expect(page.get_by_text(text).first).to_be_in_viewport()
        with page.expect_download() as signed:
            page.locator("a[download]").click()
        rescind_check(signed.value.path())
        rescind_check(export.value.path())
        page.emulate_media(media="print")
        expect(page.get_by_text(workspace.ledger.snapshot().champion.model_digest).first).to_be_visible()


def test_a_hold_on_one_request_holds_the_rest_of_its_ticket(workspace, sign_in):
    with serving(workspace) as service:
        service.officer.post("/tickets", json={"reference": "case-a", "subjects": ["s5", "s6"]}).raise_for_status()
        page = sign_in(service, "officer")
        page.goto("/models/a copy/requests/R1")
        page.get_by_label("Reason").fill("A claim is pending")
        click(page, "Put on hold")
        expect(page.get_by_text("other requests of the ticket T1")).to_be_visible()
        assert states(workspace) == ["held", "held"]
        assert page.request.get("/models/a copy/key").json()["key"] == workspace.public_keys().text


@pytest.fixture
def rescind_check(workspace):
    return lambda path: run("rescind", "receipt", "check", path, cwd=workspace.root)


def test_a_reviewer_decides_on_a_fresh_page_and_nobody_else_can(workspace, sign_in):
    request(workspace, "client", "c1")
    request(workspace, "subject", "s4")
    erase_flow(str(workspace.root), "finetune")
    review = "/models/a copy/versions/2"
    with serving(workspace) as service:
        page, stale, officer = sign_in(service, "reviewer"), sign_in(service, "reviewer"), sign_in(service, "officer")
        look_at(page, "reviews")
        for tab in (page, stale):
            click(tab, "Review version 2", "link")
        look_at(page, "review")
        expect(page.get_by_text("c1").first).to_be_in_viewport()
        expect(page.get_by_text("not run", exact=True)).to_have_count(0)
        state = page.locator("[name=state]").input_value()

        officer.goto(review)
        expect(officer.get_by_role("button", name="Approve")).to_have_count(0)
        assert posted(officer, review, verb="promote", state=state, reason="Mine") == 403
        assert posted(page, review, verb="promote", state=state, reason="No key", key="") == 403
        assert posted(page, "/file", kind="subject", regime="gdpr", reference="x", identifiers="s9") == 403
        assert (statuses(workspace), len(states(workspace))) == (["champion", "challenger"], 2)

        page.get_by_label("Your reason").fill("The risk is accepted")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_be_visible(timeout=60_000)
        expect(page.get_by_text(NAMES["reviewer"]).last).to_be_attached()
        look_at(page, "review-decided")
        click(stale, "Reject")
        expect(stale.get_by_role("alert")).to_contain_text("since you looked")
        look_at(stale, "stale")
    assert (statuses(workspace), states(workspace)) == (["retired", "champion"], ["closed"] * 2)


def test_a_reader_sees_versions_runs_and_links_and_changes_nothing(workspace, sign_in):
    set_params(workspace, {"service.mlflow_page": "http://127.0.0.1:5000"})
    request(workspace, "subject", "s4")
    erase_flow(str(workspace.root))
    with serving(workspace) as service:
        service.reviewer.post("/workspaces/a copy/runs/verify")
        until_idle(service)
        page = sign_in(service, "reader")
        expect(page.locator("main")).to_contain_text(
            re.compile("Found nothing wrong.*Verify.*Lineage.*Version 1", re.S)
        )
        expect(page.get_by_role("link", name="MLflow")).to_have_attribute("href", re.compile("/#/models/rescind$"))
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        look_at(page, "model")
        assert [posted(page, "/models/a copy", run="erase"), posted(page, "/search", text="s4")] == [403, 403]
        assert page.goto("/file").status == 403
        click(page, "Go to the start", "link")
        click(page, "Sign out")
        page.goto("/models")
        expect(page.get_by_role("heading")).to_have_text("Sign in")
