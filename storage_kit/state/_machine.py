"""Whether a process that has left its id in a shared store still runs on this machine."""

import os
import socket
import sys
from pathlib import Path


def process_space() -> str | None:
    """A name shared only by processes that see the same process ids, if the system can give one."""
    try:
        boot = _this_boot()
    except OSError:
        return None
    return boot and f"{socket.gethostname()} {boot}"


if sys.platform == "linux":

    def _this_boot() -> str | None:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if Path("/proc/self").readlink().name != str(os.getpid()):
            return None
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"

    def exists(pid: int) -> bool:
        """False only for a process that is surely dead."""
        try:
            os.kill(pid, 0)
            return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
        except OSError as error:
            return not isinstance(error, ProcessLookupError)

else:
    import psutil

    def _this_boot() -> str | None:
        if sys.platform == "win32":
            import winreg

            # Windows makes this key at each start. psutil's time of boot differs between processes there.
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, "HARDWARE") as key:
                return str(winreg.QueryInfoKey(key)[2])
        elif sys.platform == "darwin":
            return str(psutil.boot_time())
        else:
            return None

    def exists(pid: int) -> bool:
        try:
            return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except (psutil.Error, OSError) as error:
            return not isinstance(error, psutil.NoSuchProcess)
