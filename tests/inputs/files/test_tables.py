"""Files that are not the one table that they seem to be."""

import pandas as pd
import pytest

from olstream.errors import OlstreamError
from olstream.inputs.files import delimited
from olstream.inputs.files.read import read_observations, read_rows
from tests.support.formats import job_for, keys_of

JOB = job_for("y ~ x - 1")
PAIRS = [(4, 9), (7, 12), (2, 5), (8, 20), (3, 6), (9, 17)]
TABLE = "item,x,y\n" + "".join(f"i{x},{x},{y}\n" for x, y in PAIRS)


@pytest.fixture(params=[7, 2**20])
def read(request, tmp_path, monkeypatch):
    """The pairs of x and y, and the lines refused, whether or not rows are in one chunk."""
    monkeypatch.setattr(delimited, "_CHUNK", request.param)

    def pairs(text, job=JOB):
        (tmp_path / "rows.csv").write_text(text)
        return _pairs(read_rows(job, tmp_path / "rows.csv"))

    return pairs


def _pairs(batches):
    batches = list(batches)
    found = [pair for rows in batches for pair in zip(rows.x[:, 0], rows.y, strict=True)]
    return found, [reject.source for rows in batches for reject in rows.rejects]


@pytest.mark.parametrize(
    ("below", "line"),
    [
        ("item,x,y\na,1,2\n", 8),
        ("\nBy quarter\nquarter,cost,margin\nQ1,10,45\n", 9),
        (",,\nquarter,cost,margin\nQ1,10,45\n", 9),
        ("\n\nLast year,,\nQ1,10,45\n", 10),
    ],
)
def test_a_second_table_refuses_the_file(below, line, read):
    with pytest.raises(OlstreamError, match=f"line {line}: a second table"):
        read(TABLE + below)


def test_gaps_notes_and_missing_values_are_no_second_table(read):
    assert read(TABLE + "\nSource: the shop,,\nUnaudited\n") == (PAIRS, [9, 10])
    assert read(TABLE + "\nb,NA,NA\nc,1,2\n") == ([*PAIRS, (1, 2)], [9])


@pytest.mark.parametrize(
    "below", ["Total,33,69", ",33,69", "\nGrand total,5.5,69", "TOTAL,33,69\nAverage,5.5,11.5"]
)
def test_totals_are_left_out(below, read):
    found, refused = read(TABLE + below)
    assert (found, len(refused)) == (PAIRS, len(below.strip().split("\n")))


def test_subtotals_are_left_out_and_a_firm_called_total_is_not(read):
    text = "item,x,y\na,1,2\nb,2,5\nSubtotal,3,7\nTotal,4,1\nc,1,1\nSubtotal,5,2\nTotal,8,9\n"
    assert read(text) == ([(1, 2), (2, 5), (4, 1), (1, 1)], [4, 7, 8])


def test_a_total_is_never_sent(tmp_path):
    (tmp_path / "rows.csv").write_text(TABLE + "Total,33,69\n")
    (found,) = read_observations(JOB, tmp_path / "rows.csv")
    assert [(row["x"], row["y"]) for row in found.rows] == PAIRS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"x","y"', '"{i}",{x},{y}'),
        ('"x"\t"y"\t"note"', '"{i}"\t{x}\t{y}\t'),
        ("x\ty", "gene{i}\t{x}\t{y}"),
        ("x,y", "{x},{y},"),
        ("id,x,y", "{i},{x},{y},"),
    ],
)
def test_rows_one_cell_wider_than_the_header(header, row, tmp_path):
    rows = [row.format(i=i, x=x, y=y) for i, (x, y) in enumerate(PAIRS, 1)]
    (tmp_path / "rows.csv").write_text("\n".join([header, *rows]))
    assert _pairs(read_rows(JOB, tmp_path / "rows.csv")) == (PAIRS, [])


def test_a_wider_row_is_not_guessed_at(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,y\n1,5,\n2,7,\n3,4,\n")
    with pytest.raises(OlstreamError, match="row number or end with a separator"):
        list(read_rows(JOB, path))
    path.write_text("x,y\n1,5,5\n2,7,25\n3,4,75\n")  # decimal commas with no quotes
    assert _pairs(read_rows(JOB, path)) == ([], [2, 3, 4])


def test_bytes_that_do_not_decode_matter_only_where_they_are_read(tmp_path):
    text = "x,y,ville °C\n4,9,Orléans\n\n7,12,Sète\n"
    (path := tmp_path / "rows.csv").write_bytes(text.encode("cp1252"))
    assert _pairs(read_rows(JOB, path)) == (PAIRS[:2], [])
    keyed = job_for("y ~ x", key="ville °C")
    with pytest.raises(OlstreamError, match="--encoding"):
        list(read_rows(keyed, path))
    for encoding in ("cp1252", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert keys_of(next(read_rows(keyed, path, encoding))) == ["Orléans", "Sète"]


def test_na_is_a_value_only_where_the_job_can_mean_it(read, tmp_path):
    text = "area,x,y\nNA,4,9\nEU,7,12\nNA,NA,1\n"
    (tmp_path / "keys.csv").write_text(text)
    batches = read_rows(job_for("y ~ x", key="area"), tmp_path / "keys.csv")
    assert [key for rows in batches for key in keys_of(rows)] == ["NA", "EU"]
    assert read(text, job_for("y ~ x - 1", where="area == 'NA'")) == ([(4, 9)], [4])
    assert read(text, job_for("y ~ x - 1", where="area is not null")) == ([(7, 12)], [])
    keyed = job_for("y ~ x - 1", key="area", fields={"area": {"missing": ["NA"]}})
    assert read(text, keyed) == ([(7, 12)], [2, 4])


def test_a_number_tested_for_presence_keeps_its_decimal_comma(read):
    job = job_for("y ~ x - 1", where="x is not null")
    assert read("x;y\n1,5;2\nNULL;3\n", job) == ([(1.5, 2)], [])


def test_a_folder_of_parquet_is_one_table_with_its_partitions_as_columns(tmp_path):
    frame = pd.DataFrame(PAIRS, columns=["x", "y"]).assign(month=[2, 2, 3, 3, 10, 10], shop="a/b")
    frame.to_parquet(tmp_path / "sales", partition_cols=["month", "shop"])
    (tmp_path / "sales" / "_SUCCESS").touch()
    job = job_for("y ~ x + month - 1", key="shop")
    batches = list(read_rows(job, tmp_path / "sales"))
    assert _pairs(batches) == (PAIRS, [])
    assert [(keys_of(rows)[0], rows.x[0, 1]) for rows in batches] == [
        ("a/b", m) for m in (2, 3, 10)
    ]
    (tmp_path / "sales" / "_delta_log").mkdir()
    with pytest.raises(OlstreamError, match="Delta Lake"):
        list(read_rows(job, tmp_path / "sales"))


def test_a_category_called_average_loses_no_row_that_is_near_the_mean(read):
    rows = [("Good", 7, 2), ("Average", 1, 9), ("Average", 2, 30), ("Average", 9, 1)]
    rows += [("Average", 6, 8), ("Below average", 5, 3), ("Poor", 5, 3)]  # x has had a mean of 5
    text = "state,x,y\n" + "".join("{},{},{}\n".format(*row) for row in rows)
    found, refused = read(text + "Total,35,56\n")
    assert (found, refused) == ([row[1:] for row in rows], [9])


def test_the_average_of_each_group_is_left_out(read):
    groups = [f"a,{i},2\nb,{i + 2},6\nAverage,{i + 1},4\n" for i in range(0, 60, 10)]
    found, refused = read("item,x,y\n" + "".join(groups))
    assert (len(found), refused) == (12, list(range(4, 20, 3)))
