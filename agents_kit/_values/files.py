"""`File` is a part of a message, and so belongs to providers_kit. Applications find it here too."""

from providers_kit import File as File
