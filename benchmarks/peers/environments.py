"""A virtual environment for each peer, kept in the user's cache."""

import compileall
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = user_cache_path("agents-kit") / "benchmarks"


def python_of(environment):
    """The environment's interpreter. It is installed first if it is missing or its pins have changed."""
    if environment is None:
        return sys.executable
    folder, pins = CACHE / environment, HERE / "requirements" / f"{environment}.txt"
    stamp, wanted = folder / "installed.txt", f"{sys.version}\n{pins.read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {environment} in {folder}", file=sys.stderr)
        install(folder, pins)
        stamp.write_text(wanted)
    return str(folder / "bin" / "python")


def install(folder, pins):
    shutil.rmtree(folder, ignore_errors=True)
    python = folder / "bin" / "python"
    if uv := shutil.which("uv"):
        create = [uv, "venv", "--quiet", "--python", sys.executable, folder]
        add = [uv, "pip", "install", "--compile-bytecode", "--python", python]
    else:
        create = [sys.executable, "-m", "venv", folder]
        add = [python, "-m", "pip", "install", "--compile"]
    subprocess.run(create, check=True)
    subprocess.run([*add, "--quiet", "-r", pins], check=True)


def compile_checkout():
    """The peers start from bytecode, so the checkout must too."""
    for folder in (HERE, *ROOT.glob("*_kit"), ROOT / "_kit_core"):
        compileall.compile_dir(folder, quiet=2)
