"""Fixtures for tests of any layer: the bundled tables, and `erm` run in this process."""

import io
import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from ermcli.cli.main import run

DATA = Path(__file__).parent.parent / "data"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def frame(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def erm(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder. `$DATA` stands for the folder of bundled tables."""
    monkeypatch.chdir(tmp_path)

    def erm(line, stdin=b""):
        stream = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(stream)))
        code = run([word.replace("$DATA", str(DATA)) for word in shlex.split(line)])
        return Outcome(code, *capsys.readouterr())

    return erm


@pytest.fixture
def cancer():
    return pd.read_csv(DATA / "breast_cancer.csv")


@pytest.fixture
def diabetes():
    return pd.read_csv(DATA / "diabetes.csv")


@pytest.fixture
def churn():
    return pd.read_csv(DATA / "synthetic_churn.csv")
