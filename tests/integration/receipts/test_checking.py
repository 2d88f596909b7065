"""What `receipt check` catches. The stored export came from a real run, and must check in every later release."""

import copy
import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from rescind.algorithms.unlearning.built_in import BUILT_IN
from rescind.backends.keys.signing import PublicKey, SigningKey
from rescind.domain.certificates import Certificate
from rescind.domain.errors import InputError
from rescind.domain.receipts.checks import check
from rescind.domain.receipts.consistency import ROUTES, WITHOUT_CERTIFICATE
from rescind.domain.receipts.documents import parse, signed_bytes

EXPORT_FILE = Path(__file__).with_name("export-format-1.json")
EXPORT = json.loads(EXPORT_FILE.read_text())
KEY = EXPORT["key"]
NO_MODEL, CERTIFIED, _, EMPIRICAL = EXPORT["receipts"][:4]
FORGER = SigningKey(Ed25519PrivateKey.generate())


def errors(*documents, key=KEY):
    return check([("file", document) for document in documents], PublicKey(key)).errors


def is_caught(document):
    try:
        return bool(errors(document))
    except InputError:
        return True


def paths(value, path=()):
    for name, item in enumerate(value) if isinstance(value, list) else value.items():
        yield (*path, name)
        if isinstance(item, dict | list):
            yield from paths(item, (*path, name))


def changed(document, path, change):
    """Without a change, the value is dropped."""
    container = document = copy.deepcopy(document)
    for name in path[:-1]:
        container = container[name]
    if change is None:
        del container[path[-1]]
    else:
        container[path[-1]] = change(container[path[-1]])
    return document


def nudged(value):
    if isinstance(value, str):
        return value[:-1] + ("1" if value.endswith("0") else "0")
    return value + 1 if type(value) in (int, float) else not value


def signed_again(receipt):
    receipt = {**receipt, "key": FORGER.public.text}
    return {**receipt, "signature": FORGER.sign(signed_bytes(receipt))}


def forged_errors(*receipts):
    return " ".join(errors(*map(signed_again, receipts), key=FORGER.public.text))


def saved(folder, document, name="receipt.json"):
    (folder / name).write_text(json.dumps(document, indent=2))
    return folder / name


def test_the_first_format_still_checks(rescind):
    found = json.loads(rescind("receipt", "check", EXPORT_FILE, "--key", KEY, "--json"))
    assert found["ok"]
    assert {receipt["guarantee"] for receipt in found["receipts"]} == {"no_model", "certified", "empirical", "exact"}
    recomputed = found["receipts"][1]["recomputed"]
    assert 0 < recomputed["least_sigma"] <= recomputed["sigma"] == CERTIFIED["guarantee"]["sigma"]
    assert any("its noise was added" in text for text in found["not_checked"])


def test_the_documented_recipe_checks_a_signature_and_a_link():
    def message(receipt):
        return rfc8785.dumps({name: value for name, value in receipt.items() if name != "signature"})

    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(KEY))
    public.verify(bytes.fromhex(CERTIFIED["signature"]), message(CERTIFIED))
    assert CERTIFIED["previous"] == hashlib.sha256(message(NO_MODEL)).hexdigest()


@pytest.mark.parametrize("receipt", [NO_MODEL, CERTIFIED, EMPIRICAL], ids=lambda receipt: receipt["guarantee"]["kind"])
def test_every_field_is_signed(receipt):
    assert not is_caught(receipt)
    for path in paths(receipt):
        assert is_caught(changed(receipt, path, nudged)), path
        assert is_caught(changed(receipt, path, None)), path
    assert is_caught({**receipt, "receipts": []})


def test_every_changed_byte_is_caught():
    text = json.dumps(CERTIFIED, separators=(",", ":")).encode()
    for place, byte in enumerate(text):
        try:
            document = parse(text[:place] + bytes([byte ^ 1]) + text[place + 1 :])
        except ValueError:
            continue
        assert is_caught(document), text[place - 20 : place + 20]


def test_digits_that_a_double_would_drop_are_a_change():
    text = json.dumps(CERTIFIED).replace('"sigma": 0.05', '"sigma": 0.050000000000000001')
    assert json.loads(text) == CERTIFIED
    assert is_caught(parse(text))


def test_the_key_inside_a_receipt_is_never_trusted(rescind, tmp_path):
    forged, real = saved(tmp_path, signed_again(CERTIFIED), "forged.json"), saved(tmp_path, CERTIFIED)
    assert "another key" in rescind("receipt", "check", forged, "--key", KEY, status=1)
    assert "another key" in rescind("receipt", "check", real, "--key", FORGER.public.text, status=1)
    assert "--key PUBLIC" in rescind("-C", tmp_path, "receipt", "check", forged, status=2)


@pytest.mark.parametrize(
    ("path", "change", "error"),
    [
        (["sigma"], lambda sigma: sigma / 10, "σ is 0.005"),
        (["epsilon"], lambda epsilon: epsilon / 10, "needs"),
        (["sensitivity"], lambda bound: bound / 2, "stated sensitivity"),
        (["releases", 0, "replayed"], lambda _: 0, "needs"),
        (["releases", 0, "constants", "gradient"], lambda norm: norm / 2, "constants"),
        (["releases"], lambda _: [], "no erasure"),
        (["kind"], lambda _: "perfect", "known kind"),
        (["kind"], lambda _: "no_model", "names one"),
        ([], lambda _: {"kind": "certified", "statement": "Trust us."}, "cannot be worked out"),
        ([], lambda claim: {"kind": "empirical", "step": {**claim, "sigma": 0}}, "σ is 0"),
        ([], None, "lacks"),
    ],
)
def test_a_false_claim_is_caught_though_it_is_signed(path, change, error):
    assert not forged_errors(CERTIFIED)
    assert error in forged_errors(changed(CERTIFIED, ["guarantee", *path], change))


def test_a_certificate_cannot_rest_on_an_empirical_model():
    assert "only empirical" in forged_errors({**CERTIFIED, "earlier_steps": EMPIRICAL["earlier_steps"]})


def test_no_malformed_field_hides_too_little_noise():
    weak = changed(CERTIFIED, ["guarantee", "sigma"], lambda sigma: sigma / 10)
    for path in set(paths(weak)) - {("receipt_format",)}:
        for value in (None, [[]], "x"):
            assert forged_errors(changed(weak, path, lambda _, value=value: value)), (path, value)


def test_a_gap_between_files_is_caught(rescind, tmp_path):
    files = [saved(tmp_path, receipt, f"{receipt['sequence']}.json") for receipt in EXPORT["receipts"]]
    printed = rescind("receipt", "check", files[3], files[1], files[2], files[2], "--key", KEY)
    assert "3 receipts in an unbroken chain" in printed
    assert "before number 2 or after number 4" in printed
    assert "number 3 is missing" in rescind("receipt", "check", files[1], files[3], "--key", KEY, status=1)


def test_no_receipt_can_be_dropped_from_an_export():
    for place in range(len(EXPORT["receipts"])):
        assert errors(changed(EXPORT, ["receipts", place], None)), place
    shortened = changed(EXPORT, ["receipts", -1], None)
    assert errors(shortened | {"length": EXPORT["length"] - 1, "last": EXPORT["receipts"][-1]["previous"]})


def test_a_rewritten_history_is_caught():
    assert "does not hold the hash of number 1" in forged_errors(NO_MODEL, CERTIFIED)
    assert "Two different receipts are number 2" in forged_errors(CERTIFIED, {**CERTIFIED, "method": "d2d"})
    again = {**NO_MODEL, "sequence": 2, "previous": hashlib.sha256(signed_bytes(signed_again(NO_MODEL))).hexdigest()}
    assert forged_errors(NO_MODEL, again) == "R1 has 2 different receipts."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_receipt_and_key_that_were_saved_again_still_check(rescind, tmp_path, encoding):
    text = json.dumps(CERTIFIED, indent="\t", sort_keys=True, ensure_ascii=False)
    respelt = text.replace(": 1e-05", ": 0.00001").replace('"rounds": 30', '"rounds": 30.0')
    (tmp_path / "receipt").write_text(respelt, encoding=encoding, newline="\r\n")
    (tmp_path / "key").write_text(f"{KEY.upper()}\n", encoding=encoding, newline="\r\n")
    assert "certificate hold" in rescind("receipt", "check", tmp_path / "receipt", "--key", tmp_path / "key")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(CERTIFIED).replace('"sigma":', '"sigma": 9, "sigma":'), "'sigma' stands twice"),
        (json.dumps(CERTIFIED)[:-9], "cannot be read as a receipt"),
        (json.dumps({**CERTIFIED, "receipt_format": 2}), "Upgrade Rescind"),
        (json.dumps({**CERTIFIED, "x": float("nan")}), "cannot be read as a receipt"),
        ('{"receipt_format": 1, "x": 1e99999999999999999999}', "out of range"),
        ('{"receipt_format": 1, "x": "\\ud800"}', "cannot be read as a receipt"),
        ('{"export_format": 1}', "no list of receipts"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "not a receipt"),
        ("", "line 1"),
    ],
    ids=range(10),
)
def test_what_is_no_receipt_is_bad_input(rescind, tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    assert message in rescind("receipt", "check", tmp_path / "file", "--key", KEY, status=2)


def test_a_missing_file_or_unusable_key_is_bad_input(rescind, tmp_path):
    assert "cannot be read" in rescind("receipt", "check", tmp_path / "none", "--key", KEY, status=2)
    SigningKey.create(private := tmp_path / "private.pem")
    for key in (KEY[:-1], "", tmp_path, private, private.read_text()):
        printed = rescind("receipt", "check", EXPORT_FILE, f"--key={key}", status=2)
        assert "64 hexadecimal digits" in printed
        assert private.read_text().splitlines()[1] not in printed


def test_check_loads_no_heavy_library(tmp_path):
    command = ["-X", "importtime", "-c", "from rescind.cli import main; main()", "receipt", "check", EXPORT_FILE]
    done = subprocess.run([sys.executable, *command, "--key", KEY], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "cryptography" in loaded
    assert not loaded & {"torch", "numpy", "pyarrow", "sqlalchemy", "prefect", "mlflow"}


def with_certificate(receipt, sigma=None, **route):
    """A receipt whose sums add up again after the change."""
    certificate = Certificate.from_json(receipt["guarantee"])
    releases = (*certificate.releases[:-1], replace(certificate.releases[-1], **route))
    changed_certificate = replace(certificate, sigma=certificate.sigma if sigma is None else sigma, releases=releases)
    return {**receipt, "guarantee": receipt["guarantee"] | changed_certificate.to_json()}


@pytest.mark.parametrize(
    ("forge", "error"),
    [
        (lambda receipt: with_certificate(receipt, sigma=0, removed=0), "σ is 0"),
        (lambda receipt: {**receipt, "method": "finetune"}, "which the method finetune does not take"),
        (lambda receipt: {**receipt, "method": "fedremoval"}, "which the method fedremoval does not take"),
        (lambda receipt: with_certificate(receipt, removed=0), "it counts 0 removed training records"),
        (
            lambda receipt: changed(
                receipt, ["model"], lambda model: model | {"parent_training_records": 9000, "training_records": 4000}
            ),
            "do not lead from the old model's 9,000",
        ),
    ],
)
def test_a_certificate_is_held_against_its_own_receipt(forge, error):
    assert forged_errors(with_certificate(CERTIFIED)) == ""
    assert error in forged_errors(forge(CERTIFIED))


def test_what_a_certificate_of_the_first_release_leaves_out_is_said():
    assert any("Rounding errors" in text for text in check([("file", CERTIFIED)], PublicKey(KEY)).not_checked)


def test_the_check_knows_which_built_in_methods_can_certify():
    methods = [entry.load() for entry in BUILT_IN]
    assert {method.name for method in methods if method.guarantee == "certified"} == set(ROUTES)
    assert {method.name for method in methods} - set(ROUTES) == WITHOUT_CERTIFICATE - {"train", "unchanged"}
