import numpy as np
import pytest

from ermcli.errors import UsageError
from ermcli.objective.constraints import build_constraints
from ermcli.objective.shares import build_factors, build_groups

NAMES = ["a", "b.c", "city=Lyon", "city=Nice", "sum"]
COLUMNS = ["a", "b.c", "city", "city", "sum"]


def parsed(text):
    return build_constraints(NAMES, COLUMNS, texts=[text])


@pytest.mark.parametrize(
    ("text", "matrix", "bound"),
    [
        ("a + 2*b.c <= 1", [[1, 2, 0, 0, 0]], [1]),
        ("A/4 - 1e-1 >= -(b.c - 3)*2", [[-0.25, -2, 0, 0, 0]], [-6.1]),
        ("sum == 1", [[1, 1, 1, 1, 1]], [1]),
        ("`sum` - `city=Lyon` <= .5", [[0, 0, -1, 0, 1]], [0.5]),
        ("1 <= a <= 2", [[-1, 0, 0, 0, 0], [1, 0, 0, 0, 0]], [-1, 2]),
    ],
)
def test_reads_linear_constraints(text, matrix, bound):
    np.testing.assert_allclose(parsed(text).matrix, matrix)
    np.testing.assert_allclose(parsed(text).bound, bound)


def test_a_bound_at_zero_is_a_sign():
    constraints = parsed("-2*a >= 0")
    assert (constraints.nonpos[0], constraints.nonneg[0], len(constraints.bound)) == (True, False, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a * a <= 1", "character 3.*linear"),
        ("a < 1", "character 3, '<'"),
        ("a + <= 1", "character 5"),
        ("a", "its end"),
        ("", "its end"),
        ("1 <= 2", "no weight"),
        ("a / 0 <= 1", "zero"),
        ("a <= 1e999", "too large"),
        ("city <= 1", "`city=Lyon`"),
        ("(a <= 1", "closing bracket"),
        ("(" * 5000 + "a", "nest"),
        ('len("ab") <= a', "character 1, 'len'"),
    ],
)
def test_points_at_the_fault(text, message):
    with pytest.raises(UsageError, match=message):
        parsed(text)


def test_reports_what_binds():
    constraints = build_constraints(NAMES, COLUMNS, ["city"], texts=["a <= 2", "b.c <= 2"])
    assert constraints.binding(np.array([2, 1, 0, 3, 0.0])) == ["city=Lyon >= 0", "a <= 2"]


def test_factors_and_groups_follow_columns():
    assert list(build_factors(NAMES, COLUMNS, {"city": 0, "b*": 2})) == [1, 2, 0, 0, 1]
    a, b, lyon, nice, last = build_groups(NAMES, COLUMNS, [["a", "sum"]])
    assert a == last and lyon == nice and len({a, b, lyon}) == 3
    with pytest.raises(UsageError, match="two --group"):
        build_groups(NAMES, COLUMNS, [["a"], ["a", "sum"]])
