from .state._config import LanceStateStoreConfig as LanceStateStoreConfig
from .state._config import PostgresStateStoreConfig as PostgresStateStoreConfig
from .state._config import SqliteStateStoreConfig as SqliteStateStoreConfig
from .state._protocol import ABSENT as ABSENT
from .state._protocol import Batch as Batch
from .state._protocol import Entry as Entry
from .state._protocol import StateStoreBackend as StateStoreBackend
from .state._store import StateStore as StateStore
