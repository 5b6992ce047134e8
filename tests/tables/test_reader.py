import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.tables import numbers, read_table

CLEAN = "i,méthode,b,se\n1,None,0.5,1.25\n2,None,-1234.5,\n3,naïve,1e-05,2\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {"i": [1, 2, 3], "méthode": ["None", "None", "naïve"], "b": [0.5, -1234.5, 1e-5], "se": [1.25, np.nan, 2]}
)
SAVED = {
    "clean": CLEAN.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "semicolons and decimal commas": EUROPEAN.encode(),
    "thousands": EUROPEAN.replace("1234", "1.234").encode(),
    "quoted decimal commas": b'"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"').encode() + b'"',
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": f"Results, second run\n\n{CLEAN}".encode(),
    "padded title": f"sep=;\nResults;;;\n;;;\n{EUROPEAN};;;\n".encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "trailing separator": CLEAN.replace("\n", ",\n").encode(),
    "Stata's missing value and a real minus": CLEAN.replace(",\n", ",.\n").replace("-1", "−1").encode(),
    "joined files": CLEAN.replace("\n3", "\ni,méthode,b,se\n3").encode(),
}


def same(table):
    pd.testing.assert_frame_equal(table.reset_index(drop=True), EXPECTED, check_dtype=False)


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(SAVED[form])
    same(read_table(tmp_path / "t.csv"))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        (
            "t.XLSX",
            lambda path: EXPECTED.to_excel(path, index=False, startrow=2, startcol=1, engine="openpyxl"),
        ),
        ("t.dta", lambda path: EXPECTED.to_stata(path, write_index=False, version=118)),
        ("t.parquet", EXPECTED.to_parquet),
        ("t.csv.gz", lambda path: path.write_bytes(gzip.compress(CLEAN.encode()))),
    ],
)
def test_other_formats(tmp_path, name, save):
    save(tmp_path / name)
    same(read_table(tmp_path / name))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=5),
    st.sampled_from([",.", ";,", "\t."]),
)
def test_every_digit_survives(tmp_path, values, marks):
    pd.DataFrame({"a": values, "b": 0.5}).to_csv(tmp_path / "t.csv", index=False, sep=marks[0], decimal=marks[1])
    assert numbers(read_table(tmp_path / "t.csv"), "A").tolist() == values


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "Title\n\na,b\n1,2\n\n3,oops\n", "Column 'b', row 6: 'oops' is not a number"),
        ("t.csv", 'a,b\n1,"1,234"\n2,5\n', "may mark decimals or thousands"),
        ("t.csv", "a;b\n1;0,5\n2;0,25\n3;0.5\n", "row 4: '0.5' is not a number"),
        ("t.csv", "a,b\n1,2\n1,2\n3,0,5\n", "row 4 has more values"),
        ("t.csv", "b,b\n1,2\n", "Several columns are named"),
        ("t.csv", "a,c\n1,2\n", "no column 'b'"),
        ("t.csv", "1,2\n3,4\n", "numbers where the column names"),
        ("t.csv", "a,b\n", "no rows"),
        ("t.csv", "", "empty"),
        ("t.xlsx", "a,b\n", "Cannot read t.xlsx"),
        ("t.parquet", "a,b\n", "Cannot read t.parquet"),
        ("t.dta", "a,b\n", "Cannot read t.dta"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        numbers(read_table(tmp_path / name), "b")


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for sheet in ("one", "two"):
            EXPECTED.to_excel(book, sheet_name=sheet, index=False)
    same(read_table(tmp_path / "t.xlsx", "two"))
    with pytest.raises(InputError, match="sheet=NAME"):
        read_table(tmp_path / "t.xlsx")
