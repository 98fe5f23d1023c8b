import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ermcli
from ermcli.errors import DataError, UsageError
from ermcli.explain.shapes import shape
from ermcli.model import histograms, profiling

FORMULA = "y ~ s(a) + log(b) + g + poly(c, 2) + g:c + weekday(t) + words(body) + s(b, c)"


def table(count=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.uniform(0, 10, count),
            "b": np.exp(rng.normal(3, 1, count)),
            "c": rng.normal(size=count),
            "g": rng.choice(["x", "$y$", "=z"], count, p=[0.6, 0.3, 0.1]),
            "t": (np.datetime64("2024-01-01") + rng.integers(0, 300, count)).astype(str),
            "body": [" ".join(rng.choice(["good", "bad", "the", "room"], 3)) for _ in range(count)],
        }
    )
    signal = -((frame.a - 4) ** 2) / 2 + np.log(frame.b) + (frame.g == "x") + frame.body.str.count("good")
    return frame.assign(y=signal + 0.1 * rng.normal(size=count))


@pytest.fixture(scope="module")
def model():
    return ermcli.fit(table(), formula=FORMULA)


def sizes(explanation):
    return {each["term"]: each["importance"] for each in explanation.terms}


def by_prediction(model, frame, weight=None):
    """Each term's deviation, from the predictions of a model that has only that term's weights."""
    found = {}
    for place in model.encoding.placed_terms:
        own = np.zeros_like(model.coefficients)
        own[place.weights] = model.coefficients[place.weights]
        scores = replace(model, coefficients=own).predict(frame)
        found[place.label] = np.sqrt(np.cov(scores, aweights=weight, ddof=0))
    return found


def test_importance_is_the_deviation_of_what_a_term_adds(model, tmp_path):
    model.save(tmp_path / "m.json")
    explanation = ermcli.load(tmp_path / "m.json").explain()
    assert sizes(explanation) == pytest.approx(by_prediction(model, table()), rel=1e-8)
    assert list(sizes(explanation).values()) == sorted(sizes(explanation).values(), reverse=True)
    columns = {each["term"]: each["columns"] for each in explanation.terms}
    assert (columns["log(b)"], columns["g:c"], columns["weekday(t)"]) == (["b"], ["g", "c"], ["t"])
    assert not explanation.notes


def test_new_rows_are_measured_across_files_and_need_no_target(model, tmp_path):
    new = table(300, seed=1).drop(columns="y").sort_values("a")
    paths = [tmp_path / f"{at}.csv" for at in range(3)]
    for at, path in enumerate(paths):
        new[100 * at : 100 * at + 100].to_csv(path, index=False)
    assert sizes(model.explain(paths)) == pytest.approx(by_prediction(model, new), rel=1e-8)


@pytest.mark.parametrize("keyword", ["counts", "sample_weight"])
def test_row_weights_count(keyword):
    frame = table(200)[["a", "g", "y"]].assign(n=lambda rows: 1 + 5 * (rows.a > 7))
    model = ermcli.fit(frame, target="y", **{keyword: "n"})
    for explanation in (model.explain(), model.explain(frame)):
        assert sizes(explanation) == pytest.approx(by_prediction(model, frame, frame.n))
    assert sizes(model.explain(frame.drop(columns="n"))) == pytest.approx(by_prediction(model, frame))


def test_class_weights_and_held_out_rows_play_no_part():
    frame = table(300).assign(y=lambda rows: rows.y + 3 * rows.c > 3)[["a", "b", "y"]]
    model = ermcli.fit(frame, class_weight="balanced", test=frame.assign(a=frame.a / 2))
    assert sizes(model.explain())["a"] == pytest.approx(abs(model.weights["a"]) * frame.a.std(ddof=0))


def test_several_classes_give_the_root_mean_square_of_centred_scores():
    frame = table(300).assign(y=lambda rows: pd.qcut(rows.y + 3 * rows.c, 4, labels=list("pqrs")))
    model = ermcli.fit(frame[["a", "b", "y"]], reg="l1", lam=0.01)
    slopes = np.array([each["a"] for each in model.weights.values()])
    for explanation in (model.explain(), model.explain(frame)):
        assert sizes(explanation)["a"] == pytest.approx(slopes.std() * frame.a.std(ddof=0))


def test_sparse_columns():
    features = sparse.random_array((200, 80), density=0.2, rng=np.random.default_rng(0), format="csr")
    model = ermcli.fit((features, features @ np.arange(80.0)), reg="l2", lam=1e-3)
    expected = dict(
        zip(model.names, np.abs(model.coefficients) * features.toarray().std(axis=0), strict=True)
    )
    assert sizes(model.explain()) == pytest.approx(expected)
    assert sizes(model.explain(features)) == pytest.approx(expected)


def test_a_tall_table_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(profiling, "SAMPLE_ROWS", 2000)
    frame = table(8000)[["a", "g", "y"]]
    model = ermcli.fit(frame)
    explanation, expected = model.explain(), by_prediction(model, frame)
    assert re.fullmatch(r"a sample of [12],\d{3} of the 8,000 training rows", explanation.source)
    assert sizes(explanation)["a"] == pytest.approx(expected["a"])
    assert sizes(explanation)["g"] == pytest.approx(expected["g"], rel=0.05)


def test_effects_are_predictions_less_their_mean(model):
    frame = table()
    effect = next(model.explain().effects(1))
    rows = frame.iloc[[0] * len(effect.values)].assign(a=effect.grids[0].values)
    centre = model.predict(frame.iloc[[0] * len(frame)].assign(a=frame.a.to_numpy())).mean()
    assert effect.values[:, 0] == pytest.approx(model.predict(rows) - centre, abs=1e-9)


def test_grids_are_in_the_files_units_and_the_calendars_order(model):
    effects = {effect.term.label: effect for effect in model.explain().effects(8)}
    assert effects["weekday(t)"].grids[0].levels == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    grid = effects["log(b)"].grids[0]
    assert grid.title == "b"
    assert grid.in_file_units(grid.values[[0, -1]]) == pytest.approx(
        table().b.quantile([0.005, 0.995]), rel=0.2
    )
    assert effects["words(body)"].names[0] == "good"
    slopes = np.diff(effects["g:c"].values[..., 0], axis=0)[0] / np.diff(effects["g:c"].grids[0].values)[0]
    levels = effects["g:c"].grids[1].levels
    assert slopes == pytest.approx([model.weights.get(f"g={level}:c", 0) for level in levels])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x, "rises"),
        (lambda x: -np.sqrt(x), "falls"),
        (lambda x: -abs(x - 4), r"peaks near (4|3\.9|4\.1)"),
        (lambda x: abs(x - 6), r"dips near (6|5\.9|6\.1)"),
        (lambda x: np.minimum(x, 4), r"rises until 3\.\d, then level"),
        (lambda x: np.maximum(x, 6), r"level, then rises from 6\.\d"),
        (lambda x: np.sin(x) * (20 - x), r"highest near 1\.\d, lowest near 4\.\d"),
        (lambda x: 0 * x, "no effect"),
    ],
)
def test_shapes(function, expected):
    x = np.linspace(0, 10, 300)
    model = ermcli.fit(pd.DataFrame({"x": x, "y": function(x)}), formula="y ~ s(x)", reg="l2", lam=1e-6)
    assert re.fullmatch(expected, shape(next(model.explain().effects(1)), None))


def test_a_histogram_merged_from_many_parts_is_the_whole_columns(monkeypatch):
    monkeypatch.setattr(histograms, "MOST_POINTS", 5000)
    values = np.random.default_rng(0).gamma(2, size=60_000)
    sketch = histograms.Sketch.of(np.full((1, 20_000), np.nan), np.ones(20_000))
    for part in np.split(values, 20):
        sketch = sketch.merged(histograms.Sketch.of(part[None], np.ones(len(part))))
    [spread] = sketch.spreads(["x"])
    assert sum(values.size for values, _ in sketch.pieces) <= 5000
    assert spread.gaps == 0.25
    assert spread.shares == pytest.approx(np.histogram(values, spread.edges)[0] / 80_000, abs=1e-3)


def test_the_profile_is_of_the_rows_as_they_were_and_no_pickle_holds_them():
    cells = np.random.default_rng(0).uniform(1, 2, size=(300, 4))
    frame, cell = pd.DataFrame(cells, columns=list("abwy"), copy=False), np.median(cells[1:, 0])
    expected = ermcli.fit(frame, sample_weight="w").to_json()
    model = ermcli.fit(frame, sample_weight="w")
    cells[:] = cells**3
    assert cell.tobytes() not in (pickled := pickle.dumps(model))
    assert pickle.loads(pickled).to_json() == model.to_json() == expected


def test_a_small_tables_values_are_not_saved():
    frame = table(12)[["a", "y"]]
    text = ermcli.fit(frame).to_json()
    assert not any(repr(value) in text for value in sorted(frame.a)[1:-1])


def test_many_weights_are_one_line_and_every_weight_is_saved(erm):
    frame = table().assign(many=[f"level{at % 40}" for at in range(600)])
    model = ermcli.fit(frame, formula="y ~ s(a) + s(b, c) + words(body) + many + g")
    model.save("m.json")
    lines = erm("show m.json").out.splitlines()
    assert len(erm("show m.json --format csv").frame) == len(model.weights) + 1 > 200
    assert len(lines) < 32
    assert any(re.match(r"s\(a\) +33 .* peaks near [34]", line) for line in lines)
    assert any(line.startswith("g=") for line in lines)


def test_an_old_file_says_that_it_is_approximate(tmp_path):
    frame = table()[["a", "g", "y"]]
    model = replace(ermcli.fit(frame), deferred_profile=None)
    assert "approximate" in model.explain().notes[0]
    assert sizes(model.explain()) == pytest.approx(by_prediction(model, frame))
    assert not model.explain(frame).notes
    released = sorted((Path(__file__).parents[1] / "model" / "format_1").glob("*.json"))
    for path in released:
        assert "approximate" in ermcli.load(path).explain().notes[0]
    ermcli.load(released[0]).explain().plot(tmp_path / "old.svg")
    assert "What each term adds" in (tmp_path / "old.svg").read_text()


@pytest.mark.filterwarnings("error")
def test_the_page_has_users_text_as_text(model, tmp_path, caplog):
    model.explain().plot(tmp_path / "e.svg")
    drawn = (tmp_path / "e.svg").read_text()
    assert all(f"<!-- {text}" in drawn for text in ("$y$", "s(b,c)", "good", "Mon", "Importance"))
    assert not caplog.messages


def test_refusals(model, tmp_path):
    with pytest.raises(UsageError, match="sep"):
        model.explain(sep=";")
    with pytest.raises(DataError, match="lacks 1 column"):
        model.explain(table().drop(columns="a"))
    document = json.loads(model.to_json())
    document["profile"]["numbers"][0]["edges"].reverse()
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match="no valid 'profile'"):
        ermcli.load(tmp_path / "m.json")


def test_the_command(model, erm, tmp_path):
    model.save(tmp_path / "m.json")
    table(50).to_csv(tmp_path / "new.csv", index=False)
    assert json.loads(erm("explain m.json --format json").out)["terms"] == model.explain().terms
    rows = erm("explain m.json new.csv --format csv").frame
    assert dict(zip(rows.term, rows.importance, strict=True)) == pytest.approx(
        by_prediction(model, table(50))
    )
    assert re.search(r"s\(a\) .* peaks near", erm("explain m.json").out)


def test_one_row_is_not_said_to_show_no_effect(model, erm, tmp_path):
    model.save(tmp_path / "m.json")
    table(1).to_csv(tmp_path / "one.csv", index=False)
    found = erm("explain m.json one.csv")
    assert "no effect" not in found.out and "the same in every row" in found.out and "one row" in found.err
