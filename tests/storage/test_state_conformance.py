import pytest

from storage_kit.testing import StateStoreConformance
from tests.storage.stores import ALL


@pytest.mark.parametrize("kind", ALL)
class TestStateStores(StateStoreConformance):
    @pytest.fixture
    def connect(self, place):
        return place.connect
