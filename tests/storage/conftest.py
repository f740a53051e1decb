import pytest

from tests.storage.stores import Place
from tests.support.postgres import SERVED
from tests.support.systems import WINDOWS


@pytest.fixture
def location(kind, request, tmp_path):
    name = "a store#%é日" if WINDOWS else "a store?#%é"
    return request.getfixturevalue(f"{kind}_url") if kind in SERVED else tmp_path / name


@pytest.fixture
async def place(kind, location):
    async with Place(kind, location) as place:
        yield place
