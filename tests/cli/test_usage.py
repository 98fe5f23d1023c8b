"""Mistakes on the command line end with code 2 or 3, no output, and a message that says what to do."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("fti line.csv", "'fit'"),
        ("fit line.csv --lamda 1", "--lambda"),
        ("fit line.csv --loss hubr", "'huber'"),
        ("fit line.csv --model rige", "'ridge'"),
        ("fit classes.csv --loss hinge --delta 2", "--loss huber"),
        ("fit line.csv --delta 2", "--loss huber"),
        ("fit line.csv --model ridge --alpha 0.1", "--lambda"),
        ("fit line.csv --reg lp", "--p"),
        ("fit line.csv --lambda 1", "--reg"),
        ("fit line.csv --reg none --C 1", "--reg"),
        ("fit line.csv --standardize", "--reg"),
        ("fit line.csv --penalty-factor x=0", "--reg"),
        ("fit line.csv --reg l1 --penalty-factor x", "COL=F"),
        ("fit line.csv --reg l1 --penalty-factor x=big", "COL=F"),
        ("fit line.csv --reg l1 --group x", "group-lasso"),
        ("fit line.csv --reg l2 --lambda -1", "0 or more"),
        ("fit line.csv --reg l2 --lambda nan", "0 or more"),
        ("fit line.csv --reg l2 --lambda 1 --C 1", "only one"),
        ("fit line.csv --model ridge --reg l1", "--reg l2"),
        ("fit line.csv --loss quantile --tau 1", "between 0 and 1"),
        ("fit line.csv --time-limit 5", "zero-one"),
        ("fit line.csv --class-weight balanced", "--sample-weight"),
        ("fit classes.csv --class-weight even", "balanced"),
        ("fit square.csv --model ols --exposure b", "poisson"),
        ("fit classes.csv --loss multinomial", "logistic"),
        ("fit three.csv --offset z", "--offset"),
        ("fit line.csv --reg l2 --baseline x=1", "--baseline"),
        ("fit line.csv --constraint 'len(\"ab\") <= x'", "constraint"),
        ("fit line.csv --solver nope", "CLARABEL"),
        ("fit line.csv --nonneg ''", "at least one"),
        ("fit line.csv --reg l2 --C 1e-320", "--C"),
        ("fit line.csv --tol 0", "--tol"),
        ("fit line.csv --holdout 20", "0.2"),
        ("fit line.csv --holdout 0.2 --test line.csv", "only one"),
        ("fit line.csv --ordered", "--holdout"),
        ("fit - --test -", "only once"),
        ("predict - -", "only once"),
        ("fit line.csv -o nowhere/m.json", "no folder"),
        ("fit line.csv -o .", "folder"),
        ("fit line.csv -o m.json --save-weights ./m.json", "two outputs"),
    ],
)
def test_usage_error(erm, line, advice):
    outcome = erm(line)
    assert (outcome.code, outcome.out) == (2, "")
    assert advice in outcome.err


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("fit absent.csv", "absent.csv"),
        ("fit line.csv --test absent.csv", "absent.csv"),
        ("fit square.csv --loss poisson", "line 4"),
        ("fit $DATA/diabetes.csv --loss hinge", "regression loss"),
        ("fit line.csv --holdout 0.01", "no rows to test on"),
        ("show absent.json", "absent.json"),
        ("predict line.csv line.csv", "not a model file"),
    ],
)
def test_data_error(erm, line, advice):
    outcome = erm(line)
    assert (outcome.code, outcome.out) == (3, "")
    assert advice in outcome.err


@pytest.mark.parametrize(
    "line",
    [
        "fit line.csv -o line.csv",
        "fit line.csv --save-risks link.csv",
        "fit 'li*.csv' --save-weights ./line.csv",
        "fit . -o line.csv",
        "fit square.csv --test line.csv -o line.csv",
        "predict square.csv line.csv -o line.csv",
    ],
)
def test_an_input_is_never_overwritten(erm, line):
    Path("link.csv").symlink_to("line.csv")
    before = Path("line.csv").read_bytes()
    outcome = erm(line)
    assert outcome.code == 2
    assert "is an input" in outcome.err
    assert Path("line.csv").read_bytes() == before


def test_a_bug_shows_its_traceback_only_with_debug(erm, monkeypatch):
    monkeypatch.setattr("ermcli.report.catalogue.summary", lambda: 1 / 0)
    plain, debugged = erm("losses"), erm("losses --debug")
    assert plain.code == debugged.code == 1
    assert "Traceback" not in plain.err and "--debug" in plain.err
    assert "Traceback" in debugged.err
