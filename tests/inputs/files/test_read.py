"""Files as people save them."""

import gzip
import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from olstream.arrays import NO_TIME
from olstream.errors import OlstreamError
from olstream.inputs.files import delimited
from olstream.inputs.files.read import read_observations, read_rows, sample_file
from tests.support.formats import job_for, keys_of

JOB = job_for("qty ~ price + g", key="shop", time="day", fields={"g": {"levels": ["n", "s"]}})
CLEAN = "shop,day,g,price,qty\nCafé,2024-01-31,n,1234.5,1200\nb,2024-02-01,s,-0.25,7\n"
EXPECTED = [("Café", 1706659200000, [1, 1234.5, 0], 1200), ("b", 1706745600000, [1, -0.25, 1], 7)]
DOCUMENTS = [
    {"shop": "Café", "day": "2024-01-31", "g": "n", "price": 1234.5, "qty": 1200},
    {"shop": "b", "day": "2024-02-01", "g": "s", "price": -0.25, "qty": 7},
]


def save(folder, content, name="data.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(path, job=JOB):
    found, lines, rejects = [], [], []
    for rows in read_rows(job, path):
        found += zip(keys_of(rows), rows.time, rows.x.tolist(), rows.y, strict=True)
        lines += rows.source.tolist()
        rejects += rows.rejects
    return found, lines, rejects


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("-0.25", "(0.25)"),
        CLEAN.replace("-0.25", "0.25-"),
        "Sales, by shop\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "SHOP;Day;G;Price;Qty\nCafé;31.01.2024;N;1.234,5;1.200\nb;01.02.2024;S;−0,25;7\n",
        'shop,day,g,price,qty\n"Café",1/31/2024,n,"1,234.50","1,200"\nb,2/1/2024 12:00 AM,s,-.25,7',
        'shop|day|g|price|qty\nCafé|"Jan 31, 2024"|n|1 234.5|1.2E+03\nb|Feb 1, 2024|s|-0.25|+7\n',
    ],
)
def test_any_spelling_gives_the_same_rows(text, tmp_path):
    found, _, rejects = read(save(tmp_path, text))
    assert (found, rejects) == (EXPECTED, [])


def test_other_file_formats_give_the_same_rows(tmp_path):
    lines = "\ufeff" + "\r\n\n".join(map(json.dumps, DOCUMENTS))
    assert read(save(tmp_path, lines, "data.jsonl")) == (EXPECTED, [1, 3], [])
    assert read(save(tmp_path, gzip.compress(CLEAN.encode()), "d.csv.gz")) == (EXPECTED, [2, 3], [])
    typed = [row | {"day": date.fromisoformat(row["day"])} for row in DOCUMENTS]
    pq.write_table(pa.Table.from_pylist(typed), tmp_path / "data.parquet")
    assert read(tmp_path / "data.parquet") == (EXPECTED, [1, 2], [])
    for name in ("data.jsonl", "d.csv.gz", "data.parquet"):
        assert sample_file(tmp_path / name, 5) == DOCUMENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        ("", "empty"),
        (CLEAN.replace("price", "prise"), 'no column "price"; did you mean "prise"'),
        (CLEAN.replace("qty", "qty,price"), 'more than one column is named "price"'),
        (CLEAN.replace(",7", ',"7'), "line 3: a quote is never closed"),
        ("shop,day,g,price,qty\na,01/02/2024,n,1,1\n", 'line 2: day is "01/02/2024"'),
        ("shop,day,g,price,qty\na,45294,n,1,1\n", "day does not look like .* spreadsheet"),
        ("shop;day;g;price;qty\na;2024-01-01;n;1,234;1\n", 'line 2: price is "1,234"'),
        ("shop;day;g;price;qty\na;2024-01-01;n;1.234;1\n", 'line 2: price is "1.234"'),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(content, message, tmp_path):
    with pytest.raises(OlstreamError, match=message):
        read(save(tmp_path, content))


@pytest.mark.parametrize("chunk", [5, 30, 2**20])
def test_lines_are_counted_across_chunks_blank_lines_and_quoted_newlines(
    chunk, tmp_path, monkeypatch
):
    monkeypatch.setattr(delimited, "_CHUNK", chunk)
    text = 'y,x,note\n1,1,a\n2,NA,a\n\n3,3,"two\nlines"\n,4,a\n5,5\n6,abc,a\n'
    text += 'NA,NA,\n,,a\n7,7,5" pipe\n'
    found, lines, rejects = read(save(tmp_path, text), job_for("y ~ x"))
    assert found == [("all", NO_TIME, [1, y], y) for y in (1, 3, 7)]
    assert lines == [2, 5, 12]
    assert [(reject.source, reject.reason) for reject in rejects] == [
        (3, "x is missing"),
        (7, "y is missing"),
        (8, "it has 2 cells, and the header has 3"),
        (9, 'x: "abc" is not a number; for a category, declare levels under [input.fields]'),
        (10, "y is missing"),
        (11, "y is missing"),
    ]


def test_a_bad_line_of_json_spares_the_others(tmp_path):
    content = b"[" * 999 + b'\n{"y": 1, "z": "\xff"}\n{"y": 2}\n{"y":'
    _, lines, rejects = read(save(tmp_path, content, "data.jsonl"), job_for("y ~ 1"))
    assert (lines, [reject.source for reject in rejects]) == ([3], [1, 2, 4])


def test_a_key_keeps_its_spelling_and_na_can_be_a_declared_level(tmp_path):
    job = job_for("y ~ g + id", key="id", fields={"g": {"levels": ["EU", "NA"]}})
    found, _, _ = read(save(tmp_path, "id,g,y\n007,NA,1\n"), job)
    assert found == [("007", NO_TIME, [1, 1, 7], 1)]


def test_observations_carry_every_column_and_the_jobs_names(tmp_path):
    fields = {"v": {"length": 2}, "p": {"path": "line.price"}}
    job = job_for("y ~ v + p", key="id", where="y > 1", fields=fields)
    text = "ID,v[0],v[1],line.price,y,zip,n\na,1,2,3,1,01,5\nb,1,2,NA,2,02,6\n"
    (found,) = read_observations(job, save(tmp_path, text))
    expected = {"id": "a", "v": [1, 2], "line.price": 3, "p": 3, "y": 1, "zip": "01", "n": 5}
    refused = expected | {"id": "b", "line.price": None, "p": None, "y": 2, "zip": "02", "n": 6}
    assert (found.rows, found.keys) == ([expected, refused], ["a", "b"])
    assert [reject.source for reject in found.rejects] == [3]


def test_a_timed_job_needs_a_time_column(tmp_path):
    with pytest.raises(OlstreamError, match=r"input\.time"):
        read(save(tmp_path, CLEAN), job_for("qty ~ price", {"half_life": "1d"}))


@pytest.mark.parametrize(
    ("usual", "odd", "value"),
    [
        ("0.5", "NA", "x is missing"),
        ("0.5", "NaN", "x is missing"),
        ("0.5", '""', "x is missing"),
        ("0.5", " 2.5 ", 2.5),
        ("0.5", '"1,234.5"', 1234.5),
        ("0.5", "(2.5)", -2.5),
        ("0.5", "1e400", "x: "),
        ("5", "0x1F", 'x: "0x1F" is not a number'),
        ("5", "+7", 7),
        ("5", "2.25", 2.25),
        ("5", "99999999999999999999", 1e20),
    ],
)
def test_an_odd_cell_deep_in_a_column_of_plain_numbers(usual, odd, value, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK", 40)
    plain = f"1,{usual}\n" * 100
    path = save(tmp_path, f"y,x\n{plain}2,{odd}\n{plain}")
    found, _, rejects = read(path, job_for("y ~ x - 1"))
    assert [x for *_, x, y in found if y == 1] == [[float(usual)]] * 200
    if isinstance(value, str):
        assert [(r.source, r.reason[: len(value)]) for r in rejects] == [(102, value)]
    else:
        assert (found[100][2], rejects) == ([value], [])


def test_what_is_no_row_is_noticed_deep_among_plain_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK", 40)
    plain, job = "0.5,0.25\n" * 100, job_for("`2020` ~ `2019`")
    _, lines, rejects = read(save(tmp_path, f"2019,2020\n{plain},\n{plain}"), job)
    assert (lines, rejects) == ([*range(2, 102), *range(103, 203)], [])
    with pytest.raises(OlstreamError, match="line 102: a second table"):
        read(save(tmp_path, f"2019,2020\n{plain}2019,2020\n{plain}"), job)
    _, lines, rejects = read(save(tmp_path, f"x,y\n{plain},\n{plain}"), job_for("y ~ x"))
    assert (len(lines), rejects) == (200, [])


def test_a_wide_whole_number_keeps_its_digits_deep_in_a_column_of_decimals(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK", 40)
    path = save(tmp_path, "y,a,b\n" + "1,0.5,0.5\n" * 100 + f"1,{2**60 + 3},{2**60}\n")
    found, _, _ = read(path, job_for("y ~ I(a - b) - 1"))
    assert found[-1][2] == [3]


def test_cells_of_many_lines_may_span_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK", 20)
    notes = ['"' + "9,9,x\n" * (i % 17) + '"' for i in range(60)]
    text = "y,x,note\n" + "".join(f"{i},{i}.5,{note}\n" for i, note in enumerate(notes))
    found, lines, rejects = read(save(tmp_path, text), job_for("y ~ x - 1"))
    assert ([(x, y) for *_, x, y in found], rejects) == ([([i + 0.5], i) for i in range(60)], [])
    assert [text.split("\n")[line - 1].split(",")[1] for line in lines] == [
        f"{i}.5" for i in range(60)
    ]
