"""`rescind receipt ...`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..domain.errors import CheckFailed, InputError
from ..domain.requests import id_ranges
from .options import AsJson, workspace_of
from .output import cell, complain, counted, say, say_hint, say_json, say_table

if TYPE_CHECKING:
    from ..domain.receipts.checks import Checked, Findings
    from ..domain.receipts.documents import Document

app = typer.Typer(help="Show, export and check signed receipts.", no_args_is_help=True, rich_markup_mode=None)

_WIDTH = 110
_LABEL_WIDTH = 30
_LISTED = 20


@app.command()
def show(
    context: typer.Context,
    request_id: Annotated[str, typer.Argument(metavar="REQUEST", help="Such as R1.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the signed receipt, as `check` takes it.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as a self-contained page.")] = None,
) -> None:
    """Show the receipt of a closed request. An unmatched one has a signed statement in its place."""
    from ..reports.receipt_page import render_html
    from ..service.receipts import checked_receipt

    receipt, warning = checked_receipt(workspace_of(context), request_id)
    if warning:
        complain(warning)
    if html:
        try:
            html.write_text(render_html(receipt), encoding="utf-8")
        except OSError as error:
            raise InputError(f"{html} cannot be written: {error.strerror}. Give --html another file.") from None
    if as_json:
        return say_json(receipt)
    return say(f"Wrote {html}.") if html else _say_receipt(receipt)


@app.command()
def key(context: typer.Context, as_json: AsJson = False) -> None:
    """Print the public key that checks this workspace's receipts. --json lists the earlier ones too."""
    keys = workspace_of(context).public_keys()
    return (
        say_json({"key": keys.text, **({"earlier_keys": keys.to_json()} if keys.earlier else {})})
        if as_json
        else say(keys.text)
    )


@app.command()
def rotate_key(context: typer.Context, as_json: AsJson = False) -> None:
    """Sign with a new key from now on. Old receipts still check."""
    keys = workspace_of(context).rotate_signing_key()
    if as_json:
        return say_json({"key": keys.text, "earlier_keys": keys.to_json()})
    return say_hint(
        f"The new public key is {keys.text}. Publish what `rescind receipt key --json` prints, and back up the keys."
    )


@app.command()
def export(context: typer.Context, _: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    """Print the whole chain of receipts as one signed JSON value."""
    from ..service.receipts import export_chain

    say_json(export_chain(workspace_of(context)))


@app.command()
def check(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Receipts, their pages, or exports. By default the ledger's chain."),
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="PUBLIC", help="The public key, or its file. By default the workspace's.")
    ] = None,
    site_key: Annotated[
        list[str] | None, typer.Option(metavar="SITE=PUBLIC", help="A site's public key, or its file. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check receipts, without a workspace. It checks the signatures, the chain, certificates and sites' statements."""
    from ..backends.receipt_files import read_document, read_page, read_public_key, read_site_keys, with_earlier_keys
    from ..domain.receipts.checks import check

    public, site_keys = None if key is None else read_public_key(key), read_site_keys(site_key or ())
    documents = [(str(path), read_document(path)) for path in files or ()]
    if public and documents:
        keys = with_earlier_keys(public, [document for _, document in documents])
        findings = check(documents, keys, site_keys=site_keys)
    else:
        from ..service.receipts import check_ledger

        try:
            workspace = workspace_of(context)
        except InputError as error:
            raise InputError(f"Without a workspace, give both FILE and --key PUBLIC. {error}") from None
        public = public or workspace.public_keys()
        findings = (
            check(documents, public, site_keys=site_keys) if documents else check_ledger(workspace, public, site_keys)
        )
    for path, (_, document) in zip(files or (), documents, strict=True):
        if (page := read_page(path)) and not findings.errors:
            from ..reports.receipt_page import with_page_checked

            findings = with_page_checked(findings, str(path), page, document)
    if as_json:
        receipts = [_finding_json(finding) for finding in findings.receipts]
        outcome = {"ok": not findings.errors, "key": public.text, "faults": findings.errors}
        say_json({**outcome, "receipts": receipts, "not_checked": findings.not_checked})
    else:
        _say_findings(findings, public.text, [*site_keys.known])
    if findings.errors:
        raise typer.Exit(1)


@app.command()
def refile(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Receipts or exports.")],
    key: Annotated[
        str | None, typer.Option(metavar="PUBLIC", help="The published key, if it was rotated after the backup.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """File again the requests that a restored ledger has lost. Only closed ones have receipts to go by."""
    from ..backends.receipt_files import read_document, read_public_key
    from ..service.refile import refile

    documents = [(str(path), read_document(path)) for path in files]
    found = refile(workspace_of(context), documents, read_public_key(key) if key else None)
    ids = [request.id for request in found.filed]
    if as_json:
        say_json({"filed": ids, "by_hand": found.by_hand})
    else:
        say_hint(f"Filed {id_ranges(ids)}. Next: `rescind erase`." if ids else "No request was filed.")
    if found.by_hand:
        raise CheckFailed(f"The receipts of {id_ranges(found.by_hand)} do not hold their keyword. File those by hand.")


def _say_receipt(receipt: "Document") -> None:
    from ..reports.receipt import sections, summary, title

    say(title(receipt), "", textwrap.fill(summary(receipt), _WIDTH))
    for section in sections(receipt):
        say("", section.title)
        for label, text in section.rows:
            first = f"  {cell(label):{_LABEL_WIDTH}}  " if label else "  - "
            wrapper = textwrap.TextWrapper(
                _WIDTH, first, " " * len(first), break_long_words=False, break_on_hyphens=False
            )
            say(wrapper.fill(cell(text)))


def _say_findings(findings: "Findings", key: str, sites: list[str]) -> None:
    receipts = findings.receipts
    if receipts:
        rows = [
            (checked.source, checked.request, checked.sequence, checked.guarantee, _result(checked))
            for checked in receipts[:_LISTED]
        ]
        say_table(["source", "request", "number", "guarantee", "result"], rows)
        say(*[f"{len(receipts) - _LISTED:,} more; --json lists all."] * (len(receipts) > _LISTED), "")
    if errors := findings.errors:
        more = [f"  and {len(errors) - _LISTED:,} more"] * (len(errors) > _LISTED)
        say("FAILED:", *(f"  - {cell(error)}" for error in errors[:_LISTED]), *more)
    elif receipts:
        count = len({checked.sequence for checked in receipts if checked.sequence})
        statements = sum(not checked.sequence for checked in receipts)
        found = [f"{counted(count, 'receipt')}{' in an unbroken chain' * (count > 1)}"] * bool(count)
        found += [counted(statements, "statement")] * bool(statements)
        say(f"OK: {' and '.join(found)}, signed with the key {key}.")
        if sites:
            say(f"The statements of these sites are signed with the keys that you gave: {', '.join(sites)}.")
        say("Not checked:", *(f"  - {text}" for text in findings.not_checked))
    else:
        say("The chain is empty: no request had been closed.")


def _result(checked: "Checked") -> str:
    if checked.errors or not checked.recomputed:
        return "FAILED" if checked.errors else "signature holds"
    return (
        "signature and certificate hold: ε = {epsilon:g}, δ = {delta:g} and a sensitivity of {sensitivity:.4g} "
        "need σ ≥ {least_sigma:.4g}, and σ is {sigma:.4g}"
    ).format_map(checked.recomputed)


def _finding_json(finding: Any) -> dict[str, Any]:
    return {"faults" if key == "errors" else key: value for key, value in asdict(finding).items()}
