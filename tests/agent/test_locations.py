"""What people pass as a location when they come from other database libraries."""

import pytest

from agents_kit import InvalidConfigError, open_agent


@pytest.mark.parametrize(
    "location", ["postgresql+asyncpg://app:hunter2@127.0.0.1/db", "dbname=db user=app password=hunter2"]
)
async def test_another_form_of_connection_string_is_refused_and_makes_no_folder(
    location, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidConfigError, match="postgresql://user") as caught:
        await open_agent(location)
    assert "hunter2" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []
