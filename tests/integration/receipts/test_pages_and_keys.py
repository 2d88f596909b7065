"""The receipt as a page, and a signing key that has been replaced."""

import json
import shutil

import rfc8785

from rescind.domain.receipts.documents import Chain
from support.receipts import Books


def test_a_page_checks_until_its_words_or_its_json_are_changed(rescind, three, tmp_path):
    inside, page = ("-C", three.workspace.root, "receipt"), tmp_path / "R3.html"
    key = rescind(*inside, "key").strip()
    rescind(*inside, "show", "R3", "--html", page)
    original = page.read_text()
    assert "OK" in rescind("receipt", "check", page, "--key", key)
    assert original.index("not reach") < original.index("model3")
    for old, new in (("Nothing is proved", "All is proved"), ("<h1>", "<h1>Not ")):
        assert old in original
        page.write_text(original.replace(old, new))
        rescind("receipt", "check", page, "--key", key, status=1)


def test_old_receipts_check_after_a_rotation_and_an_old_key_signs_no_new_ones(rescind, three, tmp_path):
    inside = "-C", three.workspace.root, "receipt"
    old_key, stolen = rescind(*inside, "key").strip(), three.workspace.signing_key()
    (tmp_path / "R1.json").write_text(rescind(*inside, "show", "R1", "--json"))
    new_key = json.loads(rescind(*inside, "rotate-key", "--json"))["key"]
    three.file("di")
    three.erase()
    assert (three.receipt("R3")["key"], three.receipt("R4")["key"], old_key != new_key) == (old_key, new_key, True)

    (tmp_path / "keys.json").write_text(rescind(*inside, "key", "--json"))
    (tmp_path / "chain.json").write_text(rescind(*inside, "export"))
    rescind(*inside, "check")
    for file, key in (("R1.json", old_key), ("R1.json", tmp_path / "keys.json"), ("chain.json", new_key)):
        rescind("receipt", "check", tmp_path / file, "--key", key)

    forged = {name: value for name, value in three.receipt("R4").items() if name != "signature"} | {"key": old_key}
    (tmp_path / "forged.json").write_text(json.dumps(forged | {"signature": stolen.sign(rfc8785.dumps(forged))}))
    rescind("receipt", "check", tmp_path / "forged.json", "--key", tmp_path / "keys.json", status=1)


def test_exports_from_either_side_of_a_rotation_check_together_and_refile(rescind, three, tmp_path):
    inside, stolen = ("-C", three.workspace.root, "receipt"), three.workspace.signing_key()
    old, new, forged = (tmp_path / f"{name}.json" for name in ("old", "new", "forged"))
    old.write_text(rescind(*inside, "export"))
    backup = shutil.copytree(three.workspace.root, tmp_path / "backup")
    key = json.loads(rescind(*inside, "rotate-key", "--json"))["key"]
    three.file("di")
    three.erase()
    new.write_text(rescind(*inside, "export"))
    assert "earlier key" in rescind(*inside, "check", old)
    assert "earlier key" not in rescind("receipt", "check", old, new, "--key", key)

    receipts = three.workspace.ledger.receipts().values()
    forged.write_text(json.dumps(Chain(stolen, three.receipt("R4")).export([*receipts], "2026-01-01", [])))
    rescind(*inside, "check", forged, status=1)

    rescind("-C", backup, "receipt", "refile", new, status=1)
    rescind("-C", Books(tmp_path / "stranger").workspace.root, "receipt", "refile", new, "--key", key, status=1)
    assert "Filed R4" in rescind("-C", backup, "receipt", "refile", new, "--key", key)


def test_a_strangers_key_is_not_taken_for_an_earlier_one(rescind, three, tmp_path):
    stranger = Books(tmp_path / "stranger")
    stranger.train()
    stranger.reconcile()
    stranger.file()
    stranger.erase()
    inside = "-C", stranger.workspace.root, "receipt"
    rescind(*inside, "rotate-key")
    (tmp_path / "chain.json").write_text(rescind(*inside, "export"))
    rescind("receipt", "check", tmp_path / "chain.json", "--key", three.workspace.public_keys().text, status=1)
