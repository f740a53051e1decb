from .state._protocol import ABSENT as ABSENT
from .state._protocol import Batch as Batch
from .state._protocol import Entry as Entry
from .state._protocol import StateStoreBackend as StateStoreBackend
