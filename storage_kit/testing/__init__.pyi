from ._database import DatabaseConformance as DatabaseConformance
from ._state import StateStoreConformance as StateStoreConformance
