"""The codec's public names. It lives in a lower row, since the tool needs it too."""

from agents_kit._mxp.frames import Frame, decode, encode

__all__ = ["Frame", "decode", "encode"]
