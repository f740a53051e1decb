"""Public files that were once misread. They have their own licences, so they are not in the repository.

`MISREAD_FILES` names their folder. Its `index.tsv` has the columns `file`, `must_find` and `must_not_find`.
"""

import csv
import os
from pathlib import Path

import pytest

from tests.knowledge.reading.samples import chunks_of

FOLDER = os.environ.get("MISREAD_FILES")
pytestmark = [pytest.mark.live, pytest.mark.skipif(not FOLDER, reason="MISREAD_FILES is not set")]


def rows():
    lines = Path(FOLDER, "index.tsv").read_text(encoding="utf-8").splitlines() if FOLDER else []
    table = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [row for row in table if row["must_find"] or row["must_not_find"]]


@pytest.mark.parametrize("row", rows(), ids=lambda row: row["file"])
def test_the_passages_have_the_right_phrase_and_not_the_wrong_one(row, request):
    if row["file"] == "pl_issue-71-duplicate-chars.pdf":
        request.applymarker(pytest.mark.xfail(reason="The page shows the phrase 12 times, side by side."))
    chunks = chunks_of(Path(FOLDER, row["file"]).read_bytes(), row["file"])
    passages = [" ".join(chunk.text.split()) for chunk in chunks]
    assert any(row["must_find"] in passage for passage in passages)
    assert not any(row["must_not_find"] and row["must_not_find"] in passage for passage in passages)
