import json
import shlex
from pathlib import Path

import pytest

from jaxsmo.cli import main
from tests.formats.samples import LABELS, TARGETS, X, libsvm_text, table_text


class Shell:
    """Runs commands in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, command, code=0):
        assert main(shlex.split(command)) == code, self.capsys.readouterr().err
        return self.capsys.readouterr()

    def facts(self, command):
        return json.loads(self(f"{command} --json").out)

    def refusal(self, command):
        out, err = self(command, code=1)
        assert not out and err.startswith("jaxsmo: error: ") and err.count("\n") == 1
        return err

    def predictions(self, arguments):
        self(f"predict {arguments} out")
        return Path("out").read_text().splitlines()


@pytest.fixture
def jaxsmo(tmp_path, monkeypatch, capsys):
    """In a folder with the files classes, two, numbers and pets.csv."""
    monkeypatch.chdir(tmp_path)
    Path("classes").write_text(libsvm_text(X, LABELS))
    Path("two").write_text(libsvm_text(X, 2 * (LABELS < 7) - 1))
    Path("numbers").write_text(libsvm_text(X, TARGETS))
    kinds = ["=cat" if label > 3 else "a dog" for label in LABELS]
    colours = ["red" if row[2] > 3.5 else "blue" for row in X]
    rows = zip(kinds, 1000 * X[:, 0], colours, X[:, 1], range(len(X)), strict=True)
    Path("pets.csv").write_text(table_text(rows, ["kind", "mass", "colour", "age", "id"]))
    return Shell(capsys)
