"""Frames, arrays, Parquet, xlsx and LIBSVM."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from ermcli.data.encode import encode
from ermcli.data.options import ColumnOptions
from ermcli.data.schema.infer import learn_encoding
from ermcli.data.source import open_table
from ermcli.errors import DataError, UsageError
from tests.data.helpers import assert_same, load, mixed_frame, stacked


@pytest.mark.parametrize("copy", [True, False], ids=["by column", "by row"])
def test_blocks_of_a_float_frame_are_views(copy):
    frame = pd.DataFrame(np.random.default_rng(0).random((100_000, 30)), copy=copy)
    with open_table(frame, None, ColumnOptions()) as table:
        blocks = encode(table, learn_encoding(table, ColumnOptions()))
        shared = list(blocks.map(lambda block: np.may_share_memory(block.features.dense, frame.to_numpy())))
        assert len(shared) > 1
        assert all(shared)
        np.testing.assert_array_equal(stacked(blocks).ids, np.arange(100_000))


def test_frame_types():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3, 2], dtype="Int64"),
            "flag": [True, False, True, True],
            "grade": pd.Categorical([2, 1, 2, 10]),
            "day": pd.date_range("2020-01-01", periods=4, tz="UTC"),
            "text": ["1.5", " 2", None, "2.5"],
            "won": [True, False, False, True],
        }
    )
    before = frame.copy()
    loaded = load(frame)
    assert loaded.encoding.names == ["count", "flag", "text", "grade=1", "grade=2", "grade=10"]
    assert (loaded.column("count"), loaded.column("text")) == ([1, 2, 3, 2], [1.5, 2, 2, 2.5])
    assert loaded.encoding.labels.dtype == bool
    assert loaded.block.target.tolist() == [1, -1, -1, 1]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("labels", [["0", "1"], [0, 1], [0.5, 2.0], [False, True], ["no", "yes"]])
def test_labels_keep_their_python_type(labels):
    found = load(pd.DataFrame({"x": [1, 2], "y": labels})).encoding.labels.tolist()
    assert [(type(label), label) for label in found] == [(type(label), label) for label in labels]


def test_sparse_input_stays_sparse():
    matrix = sparse.random_array((40, 30), density=0.1, rng=0, format="csr")
    target = np.arange(40) % 2
    columns = {f"x{j + 1}": pd.arrays.SparseArray(matrix.toarray()[:, j], fill_value=0) for j in range(30)}
    for data in ((matrix, target), pd.DataFrame(columns | {"target": target})):
        loaded = load(data)
        assert loaded.block.features.dense_width == 0
        assert loaded.block.features.sparse.nnz == matrix.nnz
        assert_same(loaded, load((matrix.toarray(), target)))


def test_parquet_and_xlsx_equal_the_frame(tmp_path, small_pieces):
    frame = mixed_frame().round(6).set_axis(np.arange(300) ** 2)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=70)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        frame[:50].to_excel(book, sheet_name="Few", index=False)
    assert_same(load(tmp_path / "a.parquet"), load(frame))
    assert_same(load(tmp_path / "a.xlsx"), load(frame))
    assert "--sheet" in load(tmp_path / "a.xlsx").notes
    assert load(tmp_path / "a.xlsx", {"sheet": "few"}, target="spend").encoding.rows_used == 50
    with pytest.raises(UsageError, match="no sheet 'Dta'"):
        load(tmp_path / "a.xlsx", {"sheet": "Dta"})


@pytest.mark.parametrize("cell", ["3o", "#DIV/0!"])
def test_xlsx_errors_give_the_sheet_row(tmp_path, cell):
    frame = pd.DataFrame({"x": [1, 2, cell, 4], "y": [1, 2, 3, 5]})
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=3, startcol=2)
    with pytest.raises(DataError, match=f"a.xlsx, row 7, column 'x': '{cell}'"):
        load(tmp_path / "a.xlsx")


def test_damaged_parquet(write):
    with pytest.raises(DataError, match="as Parquet"):
        load(write(b"PAR1 and then nothing"))


def test_absent_extra_gives_the_install_command(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UsageError, match=r"pip install .*\[parquet\]"):
        load(write(b"PAR1"))


def test_libsvm(write, small_pieces):
    loaded = load(write("+1 1:0.5 3:2 # first\n\n-1\n" * 50 + "-1 2:1 4:7\n"))
    assert loaded.encoding.names == ["x1", "x2", "x3", "x4"]
    assert loaded.encoding.classes == ["-1", "+1"]
    assert loaded.matrix[[0, 1, -1]].tolist() == [[0.5, 0, 2, 0], [0, 0, 0, 0], [0, 1, 0, 7]]
    for content, row in (("1 2:3 9:1\n", [0, 3, 0, 0]), ("1 1:4\n", [4, 0, 0, 0])):
        with open_table(write(content), None, loaded.encoding) as table:
            assert stacked(encode(table, loaded.encoding)).features.to_dense().tolist() == [row]


def test_libsvm_index_zero_and_chosen_columns(write):
    path = write("1 0:1 2:5\n0 1:2\n")
    assert load(path).encoding.names == ["x0", "x1", "x2"]
    assert load(path, ignore="x1").matrix.tolist() == [[1, 5], [0, 0]]


def test_libsvm_reads_what_scikit_learn_does(write):
    path = write("1 qid:3 1:0.1 4:-1e-7\r\n2\t2:+.30000000000000004  3:7. # 5:1\n# none\n3 qid:4\n4 +4:1E3")
    matrix, labels = load_svmlight_file(str(path), zero_based=False)
    loaded = load(path)
    assert loaded.matrix.tolist() == matrix.toarray().tolist()
    assert loaded.encoding.rows_used == len(labels)


FAULTY_PAIRS = [
    "2:x",
    "3:1 2:1",
    "2:1 2:1",
    "9999999:1",
    "9" * 30 + ":1",
    "2:inf",
    "-1:1",
    "1.5:1",
    "2",
    "2:",
    ":2",
    "1:2:3 4",
    "1:é",
]


@pytest.mark.parametrize("line", ["a 1:1", *(f"1 {pairs}" for pairs in FAULTY_PAIRS)])
def test_libsvm_errors_give_the_line(write, line):
    with pytest.raises(DataError, match="line 8"):
        load(write("1 1:1\n" * 7 + line + "\n0 1:2\n" * 5))
