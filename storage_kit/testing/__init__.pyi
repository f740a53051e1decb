from ._state import StateStoreConformance as StateStoreConformance
