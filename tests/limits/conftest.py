from tests.agent.conftest import bench  # noqa: F401
from tests.durability.conftest import shop  # noqa: F401
