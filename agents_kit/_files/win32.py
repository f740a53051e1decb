"""The calls on Windows' files that Python's own library lacks. Each raises `OSError`."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPDWORD, LPVOID, LPWSTR
from pathlib import Path
from typing import Any

from agents_kit._files.names import with_prefix, without_prefix

assert sys.platform == "win32"

READ_DATA, WRITE_DATA, DELETE = 0x1, 0x2, 0x10000
SHARE_NOTHING, SHARE_READ_AND_WRITE, SHARE_ALL = 0, 3, 7
OWNER, ACCESS_LIST = 1, 4
_GENERIC_WRITE = 0x40000000
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_OPEN_LINK_ITSELF, _OPEN_FOLDERS_TOO = 0x00200000, 0x02000000
_REPLACE_EXISTING, _WRITE_THROUGH = 1, 8
_NOT_SUPPORTED = (1, 50)
_LONGEST_PATH = 32768
_LARGEST_DESCRIPTOR = 2**16 - 1


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", ctypes.c_char_p), ("inherited", BOOL))


def _function(library: str, name: str, result: Any, *parameters: Any) -> Any:
    failure = HANDLE(-1).value if result is HANDLE else 0

    def checked(value: Any, *_: Any) -> Any:
        if value == failure:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = getattr(ctypes.WinDLL(library, use_last_error=True), name)
    function.restype, function.argtypes, function.errcheck = result, parameters, checked
    return function


_create_file = _function(
    "kernel32", "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
)
_final_path = _function("kernel32", "GetFinalPathNameByHandleW", DWORD, HANDLE, LPWSTR, DWORD, DWORD)
_move_file = _function("kernel32", "MoveFileExW", BOOL, LPCWSTR, LPCWSTR, DWORD)
_logical_drives = _function("kernel32", "GetLogicalDrives", DWORD)
_close_handle = _function("kernel32", "CloseHandle", BOOL, HANDLE)
_get_security = _function("advapi32", "GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPDWORD)
_set_security = _function("advapi32", "SetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID)


def drives() -> list[Path]:
    present = _logical_drives()
    return [Path(f"{chr(ord('A') + index)}:/") for index in range(26) if present >> index & 1]


@contextmanager
def opened(path: Path, access: int, sharing: int) -> Iterator[int]:
    """A handle of a file or folder, or of a link itself."""
    flags = _OPEN_LINK_ITSELF | _OPEN_FOLDERS_TOO
    handle = _create_file(with_prefix(path), access, sharing, None, _OPEN_EXISTING, flags, None)
    try:
        yield handle
    finally:
        _close_handle(handle)


def create(path: Path, attributes: int, security: bytes | None) -> int:
    """A handle to write a new file through. Without `security`, its rights come from its folder."""
    given = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), security, False)
    flags = attributes | _OPEN_LINK_ITSELF
    return int(
        _create_file(
            with_prefix(path), _GENERIC_WRITE, SHARE_NOTHING, ctypes.byref(given), _CREATE_NEW, flags, None
        )
    )


def final_path(handle: int) -> Path:
    """Where an open file is: without links, short names or mapped drives, and spelled as it is stored."""
    buffer = ctypes.create_unicode_buffer(_LONGEST_PATH)
    _final_path(handle, buffer, len(buffer), 0)
    return Path(without_prefix(buffer.value))


def move(source: Path, target: Path) -> None:
    """Replace `target`, and return once that is on the disk."""
    _move_file(with_prefix(source), with_prefix(target), _REPLACE_EXISTING | _WRITE_THROUGH)


def security_of(path: Path, parts: int) -> bytes | None:
    """Parts of a file's security descriptor, or `None` on a volume that keeps none."""
    buffer = ctypes.create_string_buffer(_LARGEST_DESCRIPTOR)
    try:
        _get_security(with_prefix(path), parts, buffer, len(buffer), ctypes.byref(DWORD()))
    except OSError as error:
        if error.winerror in _NOT_SUPPORTED:
            return None
        raise
    return buffer.raw


def set_security(path: Path, parts: int, security: bytes) -> None:
    _set_security(with_prefix(path), parts, security)
