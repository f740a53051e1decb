import pytest

from tests.storage.stores import Place


@pytest.fixture
def location(kind, request, tmp_path):
    return request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "a store?#%é"


@pytest.fixture
async def place(kind, location):
    async with Place(kind, location) as place:
        yield place
