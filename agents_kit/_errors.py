"""The shared errors, brought inside the package because its lazy exports can name nothing outside it."""

from _kit_core.errors import AbortedError as AbortedError
from _kit_core.errors import BusyError as BusyError
from _kit_core.errors import ClosedError as ClosedError
from _kit_core.errors import ConflictError as ConflictError
from _kit_core.errors import ContextOverflowError as ContextOverflowError
from _kit_core.errors import DeadlineError as DeadlineError
from _kit_core.errors import IntegrationError as IntegrationError
from _kit_core.errors import InvalidConfigError as InvalidConfigError
from _kit_core.errors import InvalidInputError as InvalidInputError
from _kit_core.errors import InvalidStateError as InvalidStateError
from _kit_core.errors import KitError as KitError
from _kit_core.errors import LimitError as LimitError
from _kit_core.errors import NotFoundError as NotFoundError
from _kit_core.errors import ProtocolError as ProtocolError
from _kit_core.errors import UnsupportedError as UnsupportedError
