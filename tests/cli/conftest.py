import pytest

SMALL_TABLES = {
    "line.csv": "x,y\n1,1\n2,3\n3,2\n4,5\n5,4\n6,6\n",
    "classes.csv": "x,y\n1,no\n2,no\n3,yes\n4,no\n5,yes\n6,yes\n",
    "square.csv": "a,b,y\n1,1,2.1\n1,-1,1.9\n-1,1,-1.9\n-1,-1,-2.1\n",
    "apart.csv": "x,y\n-2,0\n-1,0\n1,1\n2,1\n",
    "three.csv": "x,z,y\n1,0,a\n2,1,b\n3,0,a\n4,1,c\n5,0,b\n6,1,a\n7,0,c\n8,1,b\n9,1,c\n",
}


@pytest.fixture(autouse=True)
def small_tables(tmp_path):
    for name, text in SMALL_TABLES.items():
        (tmp_path / name).write_text(text)
