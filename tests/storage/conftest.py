import pytest

from tests.storage.stores import Place
from tests.support.postgres import SERVED


@pytest.fixture
def location(kind, request, tmp_path):
    return request.getfixturevalue(f"{kind}_url") if kind in SERVED else tmp_path / "a store?#%é"


@pytest.fixture
async def place(kind, location):
    async with Place(kind, location) as place:
        yield place
