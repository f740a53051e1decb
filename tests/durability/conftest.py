import pytest

from tests.durability.shop import Shop
from tests.support.postgres import SERVED


@pytest.fixture
async def shop(request, tmp_path):
    kind = getattr(request, "param", "sqlite")
    location = request.getfixturevalue(f"{kind}_url") if kind in SERVED else tmp_path / "store"
    async with Shop(kind, location, tmp_path) as shop:
        yield shop
