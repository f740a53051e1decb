"""The shared errors, brought inside the package because its lazy exports can name nothing outside it."""

from _kit_core.errors import *  # noqa: F403
