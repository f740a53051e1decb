"""A script that runs a command on Windows and lets no part of it outlive it.

Usage: `supervisor_windows.py JOB COMMAND...`. JOB names a job object to which only our owner has a handle.
Windows ends every process in a job when its last handle closes, which happens however the owner ends. We
join that job before we start anything, and a second one of our own, which ends the tree when we exit.

It starts for every command, so it imports little.
"""

import ntpath
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

PERCENT = "%%cd:~,%"
"""cmd.exe has no escape for "%". Followed by an empty part of a variable, the sign opens no name."""
BATCH_SUFFIXES = (".bat", ".cmd")
PROGRAM_SUFFIXES = (".com", ".exe", *BATCH_SUFFIXES)
CANNOT_RUN = 127


def find_program(name: str, path: str) -> str | None:
    """Unlike `shutil.which`, it passes over the current folder, and over files that Windows cannot run."""
    names = [name] if name.lower().endswith(PROGRAM_SUFFIXES) else [name + end for end in PROGRAM_SUFFIXES]
    folders = [""] if ntpath.dirname(name) else [folder.strip('"') for folder in path.split(";") if folder]
    places = (os.path.join(folder, each) for folder in folders for each in names)  # noqa: PTH118
    # Not `isfile`, which may fail to follow the link by which a program from the Microsoft Store starts.
    found = (place for place in places if os.path.lexists(place) and not os.path.isdir(place))  # noqa: PTH112
    return next(map(os.path.abspath, found), None)


def command_line(program: str, arguments: Sequence[str], env: Mapping[str, str]) -> str:
    """The line that gives `program` these arguments as text. A batch file's is read by cmd.exe first."""
    if not program.lower().endswith(BATCH_SUFFIXES):
        return subprocess.list2cmdline([program, *arguments])
    shell = ntpath.join(env["SYSTEMROOT"], "System32", "cmd.exe")
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(quote_for_batch, [program, *arguments]))}"'


def quote_for_batch(word: str) -> str:
    if "\n" in word or "\r" in word:
        raise ValueError("a batch file cannot be given an argument with a line break")
    if re.fullmatch(r"[\w@+./:\\-]+", word):
        return word
    # A quote is doubled, since cmd.exe would take \" for the end of the quoted text.
    word = re.sub(r'(\\+)("|\Z)?', lambda found: found[0] if found[2] is None else found[1] + found[0], word)
    return '"' + word.replace('"', '""').replace("%", PERCENT) + '"'


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    ACCOUNTING, EXTENDED_LIMITS = 1, 9
    ASSIGN_PROCESS, KILL_ON_JOB_CLOSE = 0x1, 0x2000
    THIS_PROCESS = wintypes.HANDLE(-1)

    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel32.CreateJobObjectW.restype = kernel32.OpenJobObjectW.restype = wintypes.HANDLE

    class Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    class Accounting(ctypes.Structure):
        """JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

        _fields_ = (
            ("times", ctypes.c_int64 * 4),
            ("page_faults", wintypes.DWORD),
            ("started", wintypes.DWORD),
            ("active", wintypes.DWORD),
            ("terminated", wintypes.DWORD),
        )

    def checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    def create_job(name: str | None) -> wintypes.HANDLE:
        job = wintypes.HANDLE(checked(kernel32.CreateJobObjectW(None, name)))
        limits = Limits(flags=KILL_ON_JOB_CLOSE)
        size = ctypes.sizeof(limits)
        checked(kernel32.SetInformationJobObject(job, EXTENDED_LIMITS, ctypes.byref(limits), size))
        return job

    def count_processes(job: wintypes.HANDLE) -> int:
        counts = Accounting()
        size = ctypes.sizeof(counts)
        checked(kernel32.QueryInformationJobObject(job, ACCOUNTING, ctypes.byref(counts), size, None))
        return int(counts.active)

    def join_jobs(name: str) -> None:
        owners = wintypes.HANDLE(checked(kernel32.OpenJobObjectW(ASSIGN_PROCESS, False, name)))
        checked(kernel32.AssignProcessToJobObject(owners, THIS_PROCESS))
        kernel32.CloseHandle(owners)
        checked(kernel32.AssignProcessToJobObject(create_job(None), THIS_PROCESS))

    def start(name: str, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        if not (program := find_program(name, os.environ.get("PATH", ""))):
            raise FileNotFoundError("No such .exe, .com, .cmd or .bat file")
        if program.lower().endswith(BATCH_SUFFIXES):
            os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"  # Or npx would prefer a node.exe here.
        # Our console has no window. Under pythonw.exe we have none, and the command would open one.
        flags = 0 if kernel32.GetConsoleCP() else subprocess.CREATE_NO_WINDOW
        line = command_line(program, arguments, os.environ)
        return subprocess.Popen(line, stdin=0, stdout=1, stderr=2, creationflags=flags)

    def supervise(job: str, name: str, *arguments: str) -> int:
        try:
            join_jobs(job)
            child = start(name, arguments)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            os.write(2, f"Cannot run {name}: {cause}\n".encode(errors="replace"))
            return CANNOT_RUN
        os.close(0)  # So that the owner notices when the command stops reading.
        return child.wait()

    if __name__ == "__main__":
        kernel32.ExitProcess(wintypes.UINT(supervise(*sys.argv[1:])))  # `os._exit` takes only 31 bits.
