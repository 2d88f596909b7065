"""What users' files hold never becomes a path, a formula or a pickle."""

import ast
import csv
import io
from pathlib import Path

import pytest
from safetensors import safe_open

from rescind.backends.predictor import Predictor
from rescind.backends.sources import read_source
from rescind.cli.output import say_csv
from rescind.domain.errors import InputError
from support.federations import Trained, params_with, visits
from support.pictures import PIXELS, digit_images

CHECKOUT = Path(__file__).parents[4]
PRODUCT = ("domain", "algorithms", "backends", "reports", "service", "tasks", "flows", "web", "cli")


def test_training_stores_safetensors_under_names_of_its_own(tmp_path):
    names = ["../escaped", f"{tmp_path}/escaped", "..\\escaped", "escaped" * 50]
    records = visits(80).drop_columns(["client", "label"])
    records = records.append_column("client", [[names[row // 2 % 4] for row in range(80)]])
    records = records.append_column("label", [[names[row % 4] for row in range(80)]])
    folder = tmp_path / "deep" / "down"
    trained = Trained(records, params_with({"model.head": "softmax", "federation.rounds": 2}), folder)
    Predictor(trained.model, {}).save(folder / "model")
    assert sorted(trained.model.task.preprocessor.classes) == sorted(names)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if folder not in path.parents or "escaped" in str(path)] == []
    assert {path.suffix for path in files} == {".parquet", ".json", ".safetensors"}
    for path in folder.rglob("*.safetensors"):
        safe_open(path, "pt")


def test_no_module_pickles_and_one_writes_csv():
    used = {}
    for path in (path for folder in PRODUCT for path in (CHECKOUT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                names = [node.attr, f"{getattr(node.value, 'id', '')}.{node.attr}"]
            elif isinstance(node, ast.ImportFrom):
                names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in names:
                used.setdefault(name, set()).add(path.relative_to(CHECKOUT).as_posix())
    picklers = {"pickle", "cloudpickle", "joblib", "dill", "torch.save", "torch.load", "np.load", "to_pickle"}
    # A checkpoint is read with weights_only, and test_factory.py shows that its code does not run.
    assert {name: used[name] for name in used.keys() & picklers} == {
        "torch.load": {"algorithms/models/classify/factory.py"}
    }
    writers = {"csv.writer", "csv.DictWriter", "to_csv", "write_csv"}
    assert {name: used[name] for name in used.keys() & writers} == {"csv.writer": {"cli/output.py"}}


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_starts_a_formula_however_a_spreadsheet_splits_it(capsys, separator):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "＝1", "a;=1+1", 'a;"=1', "a\r=1", "a\n=1", "a,=1"]
    say_csv(["id", "score_;=1"], [[text, text] for text in texts])
    cells = [
        cell for row in csv.reader(io.StringIO(capsys.readouterr().out, None), delimiter=separator) for cell in row
    ]
    assert len(cells) > len(texts)
    assert [cell for cell in cells if cell.strip().startswith(tuple("=+-@＝"))] == []


def test_numbers_and_plain_text_are_written_as_they_are(capsys):
    say_csv(["id"], [["-7", -1e-9, "a-b", "x@y.org", None, [-0.5]]])
    assert capsys.readouterr().out == "id\n-7,-1e-09,a-b,x@y.org,,[-0.5]\n"


def test_a_broken_image_is_named_when_predicting(tmp_path, save):
    records = digit_images(60)
    predictor = Predictor(Trained(records, params_with(PIXELS), tmp_path / "trained").model, {})
    save("new/good.png", records["image"][0].as_py())
    save("new/torn.png", records["image"][0].as_py()[:60])
    with pytest.raises(InputError, match=r"torn\.png: The image \(60 bytes\) is damaged"):
        predictor.predict(read_source(tmp_path / "new"))
