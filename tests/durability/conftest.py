import pytest

from tests.durability.shop import Shop


@pytest.fixture
async def shop(request, tmp_path):
    kind = getattr(request, "param", "sqlite")
    location = request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "store"
    async with Shop(kind, location, tmp_path) as shop:
        yield shop
