"""The page as Chromium shows it."""

import math
import re
from dataclasses import replace

import pytest

from rescind.domain.attempts import Attempt
from rescind.domain.audits import ATTACKS, Exposed, Finding, Histogram
from rescind.domain.comparisons import Row
from rescind.domain.gate import Verdict
from rescind.domain.goals import SUPPRESSION_CAVEAT, Goal
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.requests import RequestKind
from rescind.domain.versions import Status
from support.browser import chromium
from support.reviews import AFTER, Shelf, audit, comparison, crowded, result

HOSTILE = """<script>document.title="ran"</script></text></svg><img src=x onerror="document.title='ran'">"""

OVERFLOWING = """() => {
    const outside = (one, frame) => {
        const inner = one.getBoundingClientRect(), outer = frame.getBoundingClientRect();
        return inner.left < outer.left - 1.5 || inner.right > outer.right + 1.5
            || inner.top < outer.top - 1.5 || inner.bottom > outer.bottom + 1.5;
    };
    const marks = [...document.querySelectorAll("svg :is(text, rect, use, path):not(defs *)")]
        .filter(mark => mark.getClientRects().length && outside(mark, mark.ownerSVGElement));
    const blocks = [...document.querySelectorAll("html, section, dd, td, .plots")];
    const wide = blocks.filter(one => one.scrollWidth > one.clientWidth + 1);
    return [...marks, ...wide].map(one => one.outerHTML.slice(0, 200));
}"""


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        # So that the page's own policy cannot hide a failure to escape, or a link to elsewhere.
        yield browser.new_page(viewport={"width": 1000, "height": 800}, bypass_csp=True)


@pytest.fixture
def show(tab, shelf):
    def load(version):
        tab.set_content(shelf.html(version))
        return tab

    return load


@pytest.fixture(scope="module")
def fullest(tmp_path_factory):
    shelf = Shelf(folder := tmp_path_factory.mktemp("fullest"))
    (folder / "page.html").write_text(shelf.html(crowded(shelf)))
    return folder / "page.html"


def rows(page, section):
    """The table's cells by the first line of each row, with the header under ""."""
    cells = page.locator(f"#{section} tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(one => one.innerText))"
    )
    return {first.split("\n")[0].strip(): [" ".join(text.split()) for text in rest] for first, *rest in cells}


def test_a_class_named_script_stays_text_as_does_all_else_that_people_type(shelf, show):
    shelf.file("<script>")
    shelf.file(HOSTILE)
    shelf.ledger.add_comparison(comparison([HOSTILE]))
    attempts = (Attempt(HOSTILE, HOSTILE, reasons=(HOSTILE,)),)
    found = audit(not_run={"rmia": HOSTILE})
    version = shelf.erase(found, method=HOSTILE, attempts=attempts, warnings=(f"`{HOSTILE}`",))
    shelf.decide(version, Status.REJECTED, who=HOSTILE, reason=HOSTILE)
    page = show(version)
    assert (page.locator("script, img").count(), page.title()) == (0, "Review of version 2")
    assert rows(page, "requests")["R1"][0] == "<script> class"
    for section in ("summary", "models", "not-run", "comparison", "attempts", "requests", "history"):
        assert HOSTILE in page.inner_text(f"#{section}")
    assert HOSTILE[:40] in page.text_content("#lineage svg")


def test_the_page_asks_for_nothing_but_itself(tab, fullest):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    tab.goto(fullest.as_uri(), wait_until="networkidle")
    assert asked == [fullest.as_uri()]
    assert tab.locator("script, link, iframe, object, [src], [href]").count() == 0


@pytest.mark.parametrize(("width", "media"), [(1000, "screen"), (360, "screen"), (688, "print")])
def test_nothing_overflows(tab, fullest, width, media):
    page = tab.context.browser.new_page(viewport={"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto(fullest.as_uri())
    assert page.locator("svg").count() == 33
    assert page.evaluate(OVERFLOWING) == []
    # On a phone a wide table scrolls by itself.
    assert width < 600 or page.evaluate(
        "[...document.querySelectorAll('.sheet')].every(x => x.scrollWidth <= x.clientWidth)"
    )
    page.close()


def test_it_prints(tab, fullest):
    tab.goto(fullest.as_uri())
    pdf = tab.pdf(format="A4", outline=True, tagged=True)
    assert 5 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 11
    assert all(b"/Title (%s)" % heading in pdf for heading in (b"The models side by side", b"History"))


def test_no_label_of_a_method_covers_another(tab, fullest):
    tab.goto(fullest.as_uri())
    boxes = tab.locator("#comparison .halo text").evaluate_all(
        "labels => labels.map(one => one.getBoundingClientRect())"
    )
    assert len(boxes) == 30
    for place, one in enumerate(boxes):
        for other in boxes[:place]:
            across = min(one["right"], other["right"]) - max(one["left"], other["left"])
            assert across <= 0 or min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) <= 1


@pytest.mark.parametrize(
    ("found", "word", "command"),
    [
        (audit(), "Pass", "rescind promote 2 makes"),
        (audit(shift=1.0), "Fail", "rescind erase"),
        (audit(count=3), "Inconclusive", "rescind promote 2 --reason"),
    ],
)
def test_the_top_gives_the_verdict_its_reasons_and_what_can_be_done(shelf, show, found, word, command):
    shelf.file(days_left=-1)
    version = shelf.erase(found)
    page = show(version)
    top = page.inner_text("#summary")
    assert page.inner_text(".verdict strong") == word
    assert all(text in top for text in (*version.reasons, command, "No proof covers", "Overdue since"))
    assert "the champion is version 1, which has not forgotten" in top
    assert ("rescind promote" in top) == (word != "Fail")
    assert rows(page, "requests")["R1"][-1].endswith("1 day overdue")


def test_only_a_verdict_that_rests_on_the_attacks_shows_their_margin(shelf, show):
    shelf.file()
    assert show(shelf.erase(audit())).locator("svg .band").count() == 1

    page = show(shelf.erase(audit(), GuaranteeKind.CERTIFIED, {"epsilon": 0.5, "delta": 1e-5}))
    assert "ε = 0.5 and δ = 1e-05" in page.inner_text("#summary")
    assert "does not rest on these attacks" in page.inner_text("#attacks")
    assert page.locator("svg .band").count() == 0

    page = show(shelf.erase(audit(shift=2.0, utility=replace(AFTER, forget=0.02, unseen=0.05)), goal=Goal.SUPPRESS))
    top = page.inner_text("#summary")
    assert (top.split()[0], top.count(SUPPRESSION_CAVEAT), "no trace" in top) == ("Pass", 1, False)
    assert page.locator("svg .band").count() == 0


def test_what_is_missing_is_not_measured(shelf, show):
    shelf.file()
    found = audit(names=(), utility=replace(AFTER, forget=math.nan), not_run={"loss": "No records."}, failed=("loss",))
    page = show(shelf.erase(found))
    models = rows(page, "models")
    assert models["Accuracy on forgotten records"] == ["0.991", "not measured", "not run"]
    assert models["The audit's attack AUC"] == ["not measured", "not measured", "not run"]
    assert "rescind compare" in page.inner_text("#models")
    assert all("Not measured" in page.inner_text(section) for section in ("#attacks", "#two-versions"))
    listed = page.inner_text("#not-run")
    assert "gave no result. No records." in listed
    assert all(kind.title in listed for kind in ATTACKS.values())


def test_a_trained_version_claims_no_verdict(shelf, show):
    page = show(shelf.train())
    assert page.inner_text(".verdict strong") == "Not audited"
    assert "pass" not in page.text_content("main").lower()
    assert page.locator("#attacks, #two-versions").count() == 0
    assert rows(page, "models")[""] == ["Champion version 1", "Challenger version 2, under review"]

    top = show(shelf.train(Verdict.INCONCLUSIVE, ("It undoes a suppression.",))).inner_text("#summary")
    assert all(text in top for text in ("Inconclusive", "It undoes a suppression.", "--reason"))


def test_the_figures_from_before_belong_to_the_parent_and_not_the_champion(shelf, show):
    shelf.file()
    shelf.erase(audit())
    shelf.file("dog")
    models = rows(show(shelf.erase(audit())), "models")
    assert [title.split(",")[0] for title in models[""][:3]] == [
        "Champion version 1",
        "Archived version 2",
        "Challenger version 3",
    ]
    assert models["Accuracy on forgotten records"][:3] == ["not measured", "0.991", "0.885"]
    assert models["Guarantee for these requests"][:3] == ["none", "none", "empirical"]


def test_retrained_comes_from_the_newest_comparison_that_concerns_the_version(shelf, show):
    def retrained(version):
        return rows(show(version), "models")["Accuracy on test records"][-1]

    def compare(test, **facts):
        row = Row("retrain", GuaranteeKind.EXACT, Verdict.PASS, test=test)
        shelf.ledger.add_comparison(replace(comparison(**facts), rows=(row,)))

    compare(0.1, requests=(), version=1)
    shelf.file()
    shelf.file("dog")
    erased = shelf.erase(audit())
    assert retrained(erased) == "not run", "that model was retrained with these requests' records"
    compare(0.2, requests=("R1", "R2"))
    compare(0.3, requests=("R9",))
    assert retrained(erased) == "0.200"
    assert "not the same" not in show(erased).inner_text("#models")
    compare(0.4, requests=("R1",))
    compare(0.45, requests=("R1", "R2"), audited="another attempt")
    assert retrained(erased) == "0.200", "those were other batches"
    compare(0.5, requests=(), version=2, trigger="Ten erasures have passed.")
    offered = shelf.erase(audit(names=()), GuaranteeKind.EXACT, method="retrain", requests=())
    assert (retrained(erased), retrained(offered)) == ("0.200", "0.500")
    assert ["Ten erasures" in show(one).inner_text("#summary") for one in (erased, offered)] == [False, True]


def test_a_roc_point_lies_where_the_axes_say(shelf, show):
    shelf.file()
    found = audit(names=("loss",))
    curve = replace(found.findings["loss"].after, roc=((0.001, 0.0), (0.01, 0.1), (1.0, 1.0)))
    page = show(shelf.erase(replace(found, findings={"loss": Finding(curve, curve)})))
    plot = page.locator("#attacks svg[aria-label^=ROC]")

    def points(path):
        return [float(value) for value in re.findall(r"[\d.]+", path.get_attribute("d"))]

    x, y = (
        {tick.text_content().strip(): points(tick.locator("path"))[place] for tick in plot.locator(ticks).all()}
        for place, ticks in enumerate((".xtick", ".ytick"))
    )
    assert points(plot.locator(".after path")) == pytest.approx([x["1%"], y["10%"], x["100%"], y["100%"]], abs=0.2)
    assert x["1%"] - x["0.1%"] == pytest.approx(x["100%"] - x["10%"], abs=0.2)


@pytest.mark.parametrize(("low", "high"), [(0, 0), (5, 5), (-1e-9, 1e-9), (-1e12, 3e12), (0.99991, 0.99999)])
def test_scores_of_any_spread_can_be_drawn(shelf, show, low, high):
    shelf.file()
    odd = replace(result(0), histogram=Histogram(low, high, (3, 0), (1, 1)), exposed=(Exposed("a" * 12, high, 0),))
    page = show(shelf.erase(replace(audit(names=("loss",)), findings={"loss": Finding(odd, odd)})))
    assert page.evaluate(OVERFLOWING) == []
    labels = page.locator("svg[aria-label^='Scores after'] .xtick text").all_text_contents()
    assert len(set(labels)) == len(labels) > 2


@pytest.mark.parametrize(("narrower", "shared"), [(20, True), (1, False)])
def test_scores_before_and_after_share_axes_that_suit_both(shelf, show, narrower, shared):
    shelf.file()
    before, after = (replace(result(0), histogram=Histogram(0, high, (3, high), (1, 1))) for high in (narrower, 40))
    page = show(shelf.erase(replace(audit(names=("loss",)), findings={"loss": Finding(before, after)})))
    ticks = [
        page.locator(f"svg[aria-label^='Scores {when}'] :is(.xtick, .ytick) text").all_text_contents()
        for when in ("before", "after")
    ]
    assert (ticks[0] == ticks[1], "40" in ticks[1]) == (shared, True)


def test_a_decision_shows_who_when_and_why(shelf, show):
    shelf.file()
    version = shelf.erase(audit(count=3))
    shelf.decide(version, Status.CHAMPION, "reviewer-1", "Three records cannot be judged.")
    shelf.file("dog", is_purged=False)
    page = show(version)
    top = page.inner_text("#summary")
    assert re.search(r"Promoted by reviewer-1 on \d{4}-\d\d-\d\d \d\d:\d\d UTC", top)
    assert all(text in top for text in ("Inconclusive", "Three records cannot be judged.", "does not cover R2"))
    assert "rescind promote" not in top


def test_a_request_shows_neither_its_note_nor_its_whole_key(shelf):
    request = shelf.file("a1b2c3d4e5f6", kind=RequestKind.SUBJECT, note="written by hand")
    html = shelf.html(shelf.erase(audit(), details={"classes": ["raw value"]}))
    assert request.shown in html
    assert not any(text in html for text in (request.selector.key, request.note, "raw value"))
