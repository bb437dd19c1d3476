"""One column at a time: what each spelling means, and what is refused."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from replay_pipeline.project.times import localize


def column(cells, separator=","):
    return f"k{separator}v\n" + "".join(f'k{separator}"{cell}"\n' for cell in cells)


def values(read, declared, cells, separator=",", **settings):
    return [row[0] for row in read.rows(column(cells, separator), {"v": declared}, **settings)]


@pytest.mark.parametrize(
    ("declared", "meanings"),
    [
        ("text", {"42": "42", "0042": "0042", " x\t": "x", "": None, "NA": "NA", "NULL": "NULL", "#a": "#a"}),
        ("integer", {"1.0": "1", "1e3": "1000", "+7": "7", "007": "7", "-0": "0", "100e-2": "1", "\u22125": "-5"}),
        ("integer", {"9223372036854775807": "9223372036854775807", "9007199254740993.0": "9007199254740993"}),
        ("integer", {"1,234": "1234", "12 345": "12345", "1'000": "1000", "N/A": None, " NULL ": None, "#N/A": None}),
        ("integer", {"1.234": "1234", "1.234.567": "1234567"}),
        ("float", {"1.234": "1.234", ".5": "0.5", "1e-300": "1e-300", "-inf": "-inf", "NaN": "nan"}),
        ("float", {"1,234": "1234.0", "0.5": "0.5", "12,34,567.5": "1234567.5"}),
        ("float", {"1,234": "1.234", "0,5": "0.5", "1.234": "1234.0", "1,5E+03": "1500.0"}),
        ("float", {"9007199254740992": "9007199254740992.0", "1" + "0" * 23: "1e+23"}),
        ("decimal(10,2)", {"1.500": "1.50", "-.5": "-0.50", "12345e-2": "123.45", "0.00001e7": "100.00"}),
        ("decimal(38,37)", {"1." + "1" * 37 + "0": "1." + "1" * 37}),
        ("boolean", {"TRUE": "true", "No": "false", " yes ": "true", "0": "false", "NA": None}),
        ("date", {"2026-01-02 00:00:00": "2026-01-02", "2026-01-02T00:00+05:00": "2026-01-02", "NA": None}),
        ("date", {"2026/1/2": "2026-01-02", "20260102": "2026-01-02", "0001-01-01": "0001-01-01"}),
        ("date", {"2 Jan 2026": "2026-01-02", "Friday, January 2nd, 2026": "2026-01-02", "02-SEP-2026": "2026-09-02"}),
        ("date", {"01/02/2026": "2026-02-01", "13/02/2026": "2026-02-13"}),
        ("date", {"01/02/2026": "2026-01-02", "2/13/2026 12:00 AM": "2026-02-13"}),
        ("date", {"03.03.2026": "2026-03-03"}),
        (
            "timestamp",
            {
                "2025-03-01T23:30-05:00": "2025-03-02 04:30:00+00",
                "2020-01-01 10:00+02": "2020-01-01 08:00:00+00",
                "2020-01-01 10:00:00 +0530": "2020-01-01 04:30:00+00",
                "2020-01-01T10:00:00.123456000Z": "2020-01-01 10:00:00.123456+00",
                "20200101T100000Z": "2020-01-01 10:00:00+00",
                "Wed, 01 Jan 2020 10:00:00 GMT": "2020-01-01 10:00:00+00",
                "1/13/2020 12:05 pm": "2020-01-13 12:05:00+00",
                "2020-01-01": "2020-01-01 00:00:00+00",
            },
        ),
    ],
)
def test_meanings(read, declared, meanings):
    assert values(read, declared, meanings) == list(meanings.values())


REFUSED = {
    "integer": ["1.5", "1.234", "0x10", "1_000", "9223372036854775808", "1e19", "1 2", "12abc", "-", "$5", "inf"],
    "float": ["9007199254740993", "9007199254740993.0", "1e400", "1e-400", "1_0", "1,234", "1,23,4", "5%"],
    "decimal(10,2)": ["1.005", "100000000", "1e-3"],
    "boolean": ["2", "x"],
    "date": ["2026-02-30", "2026-01-01 10:00", "epoch", "infinity", "0000-01-01", "10000-01-01", "45000", "1-1-1"],
    "timestamp": [
        "2026-01-01 24:00:00",
        "2026-01-01 10:00:60",
        "2026-01-01 10:00 EST",
        "2026-01-01 13:00 PM",
        "2026-01-01 10:00+99",
        "2026-01-01x",
    ],
}


@pytest.mark.parametrize(("declared", "cell"), [(declared, cell) for declared in REFUSED for cell in REFUSED[declared]])
def test_a_value_that_cannot_be_held_exactly_is_refused(read, declared, cell):
    error = read.refusal(column(["", cell]), {"v": declared})
    assert error.place == "line 3"
    assert f"{cell!r} in the column 'v'" in error.problem


@pytest.mark.parametrize(
    ("declared", "cells", "separator", "remedy"),
    [
        ("date", ["01/02/2026"], ",", 'formats = { v = "%d/%m/%Y" } or formats = { v = "%m/%d/%Y" }'),
        ("timestamp", ["13.02.26 10:00"], ",", 'Add formats = { v = "%d.%m.%y %H:%M" } in'),
        ("date", ["13/01/2026", "01/13/2026"], ",", "one order"),
        ("float", ["1.234"], ";", "decimal_mark"),
        ("integer", ["1,234"], ";", "decimal_mark"),
        ("float", ["1.5", "1,5"], ",", "one mark"),
        ("float", ["none"], ",", 'null = ["none"]'),
    ],
)
def test_the_remedy_names_the_setting(read, declared, cells, separator, remedy):
    assert remedy in read.refusal(column(cells, separator), {"v": declared}).remedy


def test_marks_are_settled_by_the_column_then_the_file_or_by_the_setting(read):
    both = {"a": "float", "b": "float"}
    assert read.rows("a;b\n1.234;0,5\n", both) == [("1234.0", "0.5")]
    assert read.rows("a\tb\n1.234\t0,5\n", both) == [("1234.0", "0.5")]
    assert read.rows("a;b\n1.234;0,5\n0.5;1\n", both) == [("1.234", "0.5"), ("0.5", "1.0")]
    assert values(read, "float", ["1.234"], decimal_mark=",") == ["1234.0"]
    assert values(read, "float", ["1.234"], ";", decimal_mark=".") == ["1.234"]


@pytest.mark.parametrize(
    ("pattern", "cell", "meaning"),
    [
        ("%d/%m/%y %H:%M", "01/02/26 10:00", "2026-02-01 09:00:00+00"),
        ("%d/%m/%Y", "2026-02-01", "2026-01-31 23:00:00+00"),
        ("%Y-%d-%m", "2026-02-01", "2026-01-01 23:00:00+00"),
        ("%d/%m/%Y %H:%M%z", "01/02/2026 10:00+0300", "2026-02-01 07:00:00+00"),
        ("%s", "86400.5", "1970-01-02 00:00:00.5+00"),
    ],
)
def test_formats(read, pattern, cell, meaning):
    assert values(read, "timestamp", [cell], formats={"v": pattern}, zone="Europe/Oslo") == [meaning]


@pytest.mark.parametrize(
    ("pattern", "cell"), [("%d/%m/%Y", "1/2/26"), ("%d/%m/%Y", "epoch"), ("%d/%m", "1/2"), ("%Y %Q", "2026 1")]
)
def test_formats_are_not_lenient(read, pattern, cell):
    assert "formats" in read.refusal(column([cell]), {"v": "date"}, formats={"v": pattern}).remedy


def test_null_adds_spellings_of_missing(read):
    assert values(read, "float", ["-99.99", "-99.990", " - ", "1"], null=["-99.99", "-"]) == [None, None, None, "1.0"]
    assert values(read, "text", [" - ", "x"], null=["-"]) == [None, "x"]


@pytest.mark.parametrize(("zone", "day"), [("America/New_York", "2025-11-01"), ("Australia/Lord_Howe", "2025-04-05")])
@pytest.mark.parametrize("ambiguous", ["earlier", "later"])
def test_wall_times_agree_with_zoneinfo(read, zone, day, ambiguous):
    walls = [datetime.fromisoformat(day) + timedelta(minutes=15 * n, microseconds=-(n % 2)) for n in range(300)]
    found = values(read, "timestamp", walls, zone=zone, ambiguous=ambiguous)
    assert list(map(datetime.fromisoformat, found)) == [localize(wall, ZoneInfo(zone), ambiguous) for wall in walls]


@pytest.mark.parametrize(("cell", "setting"), [("2025-03-09 02:30", "timezone"), ("2025-11-02 01:30", "ambiguous")])
def test_skipped_and_repeated_times_are_refused(read, cell, setting):
    error = read.refusal(column(["2025-03-09 03:00", cell]), {"v": "timestamp"}, zone="America/New_York")
    assert error.place == "line 3"
    assert setting in error.remedy


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Asia/Tokyo"])
def test_the_ends_of_the_calendar_work_in_any_zone(read, zone):
    cells = ["9999-12-31", "9999-12-31 23:59:59", "0001-01-01", "0001-01-01 00:00"]
    for time_column in (None, "v"):
        found = values(read, "timestamp", cells, zone=zone, time_column=time_column)
        assert [datetime.fromisoformat(each).year for each in found] == [9999, 9999, 1, 1]


def test_a_bare_date_as_a_moment_is_the_end_of_its_day(read):
    start, end = "2026-01-02 23:00:00+00", "2026-01-03 22:59:59.999999+00"
    content, oslo = column(["2026-01-03", ""]), {"zone": "Europe/Oslo", "time_column": "v"}
    assert read.rows(content, {"v": "date"}, **oslo) == [("2026-01-03", end), (None, None)]
    assert read.rows(content, {"v": "timestamp"}, **oslo)[0] == (end, end)
    assert read.rows(content, {"v": "timestamp"}, event_time="v", **oslo)[0] == (start, end)


@pytest.mark.parametrize(
    ("content", "known"),
    [
        ("at,n\n2026-01-05T00:00Z,1\n2026-01-03T00:00Z,1.5\n", True),
        ("at,other\n2026-01-03T00:00Z,1\n", True),
        ("at,n\n2026-01-03T00:00Z,1\nsoon,1\n", False),
        ("at,n\n2026-01-03T00:00Z,1\n2026-01", False),
    ],
)
def test_a_refusal_tells_the_earliest_moment_if_all_could_be_read(read, content, known):
    error = read.refusal(content, {"at": "timestamp", "n": "integer"}, time_column="at")
    assert error.earliest == (datetime(2026, 1, 3, tzinfo=UTC) if known else None)
