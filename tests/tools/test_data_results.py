"""Tables, arrays and numbers of data libraries, as tools' results."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel, RootModel, field_serializer

from providers_kit import Image
from tests.tools.calling import results_of

COLUMNS = {"id": list(range(70)), "note": [f"{'long ' * 20}{n}" for n in range(70)]}
ROWS = [{"id": n, "note": note} for n, note in enumerate(COLUMNS["note"])]
SALES = pd.DataFrame({"shop": ["a", "a", "b"], "year": [1, 2, 1], "sum": [5, 6, 7]})
DAY = pd.Timestamp("2026-01-02")


class Report(BaseModel):
    table: Any
    due: datetime | None = None


class Rounded(BaseModel):
    scores: Any

    @field_serializer("scores")
    def _round(self, scores):
        return scores.round().tolist()


@dataclass
class Totals:
    count: Any
    last: Any = None


class Names(RootModel[list[str]]):
    def __iter__(self):
        return iter(self.root)


class OwnFrame(pd.DataFrame):
    pass


CASES = {
    "frame": (pd.DataFrame(COLUMNS), ROWS),
    "subclass": (OwnFrame(COLUMNS), ROWS),
    "empty frame": (pd.DataFrame({"a": []}), []),
    "named index": (
        SALES.groupby("shop")[["sum"]].sum(),
        [{"shop": "a", "sum": 11}, {"shop": "b", "sum": 7}],
    ),
    "unnamed labels": (pd.DataFrame({"n": [1]}, index=[2026]), [{"index": 2026, "n": 1}]),
    "index and column": (SALES.set_index("shop", drop=False)[["shop"]][:1], [{"shop.1": "a", "shop": "a"}]),
    "levels": (SALES.set_index(["shop", "year"])["sum"][:1], [{"shop": "a", "year": 1, "sum": 5}]),
    "column levels": (SALES.groupby("shop").agg({"sum": ["max"]})[:1], [{"shop": "a", "sum.max": 6}]),
    "repeated columns": (pd.DataFrame([[1, 2.5]], columns=["a", "a"]), [{"a": 1, "a.1": 2.5}]),
    "series": (pd.Series(range(70)), list(range(70))),
    "labelled series": (SALES["shop"].value_counts(), {"a": 2, "b": 1}),
    "dated series": (pd.Series([1.5], index=[DAY]), {"2026-01-02T00:00:00": 1.5}),
    "binned series": (pd.cut(SALES["sum"], [0, 9]).value_counts(), {"(0, 9]": 3}),
    "repeated labels": (pd.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": n} for n in (1, 2)]),
    "index": (SALES.columns, ["shop", "year", "sum"]),
    "categories": (pd.Categorical(["a", None]), ["a", None]),
    "missing": (
        pd.DataFrame(
            {
                "f": [0.1 + 0.2, np.nan],
                "t": [DAY.tz_localize("Europe/Paris"), pd.NaT],
                "i": pd.array([2**60 + 1, None], dtype="Int64"),
                "d": [Decimal("1.10"), Decimal("NaN")],
                "s": ["NaN", None],
            }
        ),
        [
            {"f": 0.1 + 0.2, "t": "2026-01-02T00:00:00+01:00", "i": 2**60 + 1, "d": "1.10", "s": "NaN"},
            dict.fromkeys("ftids"),
        ],
    ),
    "odd cells": (
        pd.Series([b"\xff", np.array([1]), pd.Timedelta("1h"), pd.Period("2026-01"), -np.inf, {"n": pd.NA}]),
        ["\\xff", [1], "PT1H", "2026-01", "-Infinity", {"n": None}],
    ),
    "records": ([{"at": pd.NaT, "n": np.nan, "m": pd.NA}], [{"at": None, "n": None, "m": None}]),
    "numbers": (
        [np.int64(3), np.float32(0.1), np.True_, np.float64("nan"), np.longdouble(2)],
        [3, 0.1, True, None, 2],
    ),
    "number": (np.uint8(3), 3),
    "no dimension": (np.array(3), 3),
    "array": (np.arange(12_000), list(range(12_000))),
    "grid": (np.arange(4).reshape(2, 1, 2), [[[0, 1]], [[2, 3]]]),
    "masked": (np.ma.array([1, 2], mask=[0, 1], dtype="float32"), [1, None]),
    "times": (np.array(["2026-01-02", "NaT"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000", None]),
    "durations": (np.array([10**9], "timedelta64[ns]"), ["PT1S"]),
    "structured": (np.array([(1, "a")], dtype=[("n", int), ("s", "U1")]), [{"n": 1, "s": "a"}]),
    "wide grid": (np.full((2, 1500), 0.1, "float32"), [[0.1] * 1500] * 2),
    "view": ({"a": np.int8(1)}.values(), [1]),
    "broken text": (pd.Series(["half \ud83d"], dtype=object), ["half \ufffd"]),
    "iterable model": (Names(["ann"]), ["ann"]),
    "keys": ({np.int64(1): np.int64(2)}, {"1": 2}),
    "arrow": (pa.table(COLUMNS), ROWS),
    "arrow batch": (pa.record_batch(COLUMNS), ROWS),
    "arrow column": (pa.chunked_array([[0.1], [None]], pa.float32()), [0.1, None]),
    "arrow scalars": ([pa.scalar(3), pa.scalar(1, pa.timestamp("ns"))], [3, "1970-01-01T00:00:00"]),
    "polars": (pl.DataFrame(COLUMNS), ROWS),
    "polars lazy": (pl.LazyFrame(COLUMNS), ROWS),
    "polars series": (pl.Series([date(2026, 1, 2), None]), ["2026-01-02", None]),
    "polars floats": (pl.Series([0.1, float("nan")], dtype=pl.Float32), [0.1, None]),
    "nested": ({"all": [pl.DataFrame(COLUMNS), (np.int8(1),)]}, {"all": [ROWS, [1]]}),
    "generator": (iter([np.int8(1), pd.NaT]), [1, None]),
    "model": (Report(table=pd.DataFrame(COLUMNS)), {"table": ROWS, "due": None}),
    "model with NaT": (Report(table=np.arange(2), due=pd.NaT), {"table": [0, 1], "due": None}),
    "own serializer": ([Rounded(scores=np.array([1.2])), pd.NaT], [{"scores": [1]}, None]),
    "dataclass": (Totals(np.int64(3), pd.NaT), {"count": 3, "last": None}),
}


async def result_for(value):
    async def give():
        return value

    [result] = await results_of(give)
    assert not result.is_error, result.text
    return result


@pytest.mark.parametrize("case", CASES)
async def test_data_arrives_whole_as_json(case):
    value, expected = CASES[case]
    assert json.loads((await result_for(value)).text, parse_constant=pytest.fail) == expected


async def test_a_table_may_come_with_an_image():
    image = Image(data="aGk=", media_type="image/png")
    table, chart = (await result_for([pd.DataFrame(COLUMNS), image])).content
    assert (json.loads(table.text), chart) == (ROWS, image)


async def test_a_huge_table_is_read_off_the_loop_and_only_as_far_as_a_result_holds():
    threads = []

    class Cell:
        def __str__(self):
            threads.append(threading.current_thread())
            return "x" * 1000

    result = await result_for({"rows": pd.DataFrame({"cell": [Cell()] * 200_000})})
    assert result.text.endswith("[Cut: a result may hold 8,000,000 characters.]")
    assert 0 < len(threads) < 50_000
    assert threading.current_thread() not in threads


async def test_a_value_that_holds_itself_is_still_a_result():
    value = [np.int64(1)]
    value.append(value)
    assert "[...]" in (await result_for(value)).text


def test_one_library_does_not_bring_in_the_others():
    program = """
import asyncio, sys, numpy
from tests.tools.calling import results_of

def count():
    return {"n": numpy.arange(2)}

print(asyncio.run(results_of(count))[0].text, *{"pandas", "polars", "pyarrow"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout == '{"n":[0,1]}\n'
