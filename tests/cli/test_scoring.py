"""`erm predict` and `erm evaluate`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit


def test_columns_match_by_name_through_a_pipe(erm):
    Path("b.csv").write_text("b,note,a\n10,hi,3\n")
    frame = erm("predict - b.csv", erm("fit square.csv --format json").out).frame
    assert frame.to_dict("list") == {"prediction": [pytest.approx(7.0, abs=1e-12)]}


def test_a_missing_column_is_named(erm):
    erm("fit square.csv -o m.json")
    outcome = erm("predict m.json -", "a\n3\n")
    assert (outcome.code, outcome.out) == (3, "")
    assert "'b'" in outcome.err


def test_a_classifier_adds_score_and_probability(erm):
    model = erm("fit classes.csv -o m.json --format json").json
    frame = erm("predict m.json classes.csv").frame
    scores = model["intercept"] + model["weights"]["x"] * np.arange(1, 7)
    assert list(frame) == ["prediction", "score", "probability"]
    np.testing.assert_allclose(frame[["score", "probability"]].T, [scores, expit(scores)], rtol=1e-13)
    assert frame["prediction"].tolist() == ["no"] * 3 + ["yes"] * 3


@pytest.mark.parametrize(
    ("loss", "column", "cut"), [("logistic", "probability", 0.9), ("hinge", "score", -0.9)]
)
def test_threshold_moves_the_cut(erm, loss, column, cut):
    erm(f"fit classes.csv --loss {loss} --reg l2 -o m.json")
    plain, moved = (erm(f"predict m.json classes.csv {flag}").frame for flag in ("", f"--threshold {cut}"))
    assert list(moved)[-1] == column
    assert (moved["prediction"] == "yes").tolist() == (moved[column] > cut).tolist()
    assert moved["prediction"].tolist() != plain["prediction"].tolist()


@pytest.mark.parametrize("data", ["line.csv", "three.csv", "classes.csv"])
def test_a_threshold_that_cannot_apply_is_refused(erm, data):
    erm(f"fit {data} -o m.json")
    assert erm(f"predict m.json {data} --threshold 2").code == 2


def test_kept_cells_come_through_as_written_but_never_as_formulas(erm):
    erm("fit line.csv -o m.json")
    data = 'id,x,prediction\n007,1,"a,b"\n-5,2,=cmd()\n'
    assert erm("predict m.json - --keep id,prediction -o out.csv", data).out == ""
    lines = [line.rsplit(",", 1)[0] for line in Path("out.csv").read_text().splitlines()]
    assert lines == ["id,input_prediction", '007,"a,b"', "-5,'=cmd()"]


def test_a_row_that_cannot_be_scored_keeps_its_place(erm):
    erm("fit square.csv --missing drop -o m.json")
    outcome = erm("predict m.json -", "a,b\n1,0\n,1\n1.7e308,0\n2,0\n")
    np.testing.assert_allclose(outcome.frame["prediction"], [2, np.nan, np.nan, 4], rtol=1e-12)
    assert outcome.err.count("No prediction for 1 row") == 2


def test_gap_marks_from_training_hold_for_new_data(erm):
    erm("fit - --na -999 -o m.json", "x,y\n1,1\n3,3\n-999,2\n5,5\n")
    predicted = erm("predict m.json -", "x\n-999\n3\n").frame["prediction"]
    assert predicted[0] == predicted[1]


def test_an_unseen_level_is_a_note_or_with_strict_an_error(erm):
    erm("fit - --model ridge -o m.json", "colour,y\nred,1\ngreen,3\nred,2\ngreen,5\nred,4\ngreen,6\n")
    lenient, strict = (erm(f"predict m.json - {flag}", "colour\nblue\n") for flag in ("", "--strict"))
    assert lenient.frame["prediction"].tolist() == [pytest.approx(3.5)]
    assert strict.code == 3
    assert "blue" in lenient.err and "blue" in strict.err


@pytest.mark.parametrize(("loss", "detail"), [("multinomial", "probability"), ("hinge", "score")])
def test_three_classes_get_a_column_each(erm, loss, detail):
    erm(f"fit three.csv --loss {loss} --reg l2 -o m.json")
    frame = erm("predict m.json three.csv").frame
    each = frame[[f"{detail}_{label}" for label in "abc"]]
    assert frame[detail].tolist() == each.max(axis=1).tolist()
    assert frame["prediction"].tolist() == each.idxmax(axis=1).str[-1].tolist()


def test_evaluate_gives_the_same_figures_in_every_format(erm):
    erm("fit $DATA/synthetic_churn.csv -o m.json")
    line = "evaluate m.json $DATA/synthetic_churn.csv"
    document, rows = erm(f"{line} --format json").json, erm(f"{line} --format csv").frame.set_index("risk")
    assert list(document["risks"]) == ["logistic", "hinge", "squared-hinge", "exponential", "zero-one"]
    assert rows.loc["hinge"].to_dict() == document["risks"]["hinge"]
    assert rows.loc["auc", "value"] == document["metrics"]["auc"]
    screen = erm(line).out
    assert f"{document['metrics']['accuracy']:.2%}" in screen
    assert str(document["confusion"]["no"]["yes"]) in screen


def test_figures_that_do_not_exist_are_null_in_json(erm):
    erm("fit classes.csv -o m.json")
    document = erm("evaluate m.json - --format json", "x,y\n1,no\n").json
    assert document["metrics"]["auc"] is None
    assert document["risks"]["logistic"]["high"] is None
