# To be sourced. `need_micromamba` puts micromamba on PATH, after installing it into the cache if it is missing.

need_micromamba() {
    command -v micromamba >/dev/null && return
    local folder="${XDG_CACHE_HOME:-$HOME/.cache}/agents-kit-ci/micromamba"
    [[ -x $folder/program/bin/micromamba ]] || install_micromamba "$folder" || return
    export PATH="$PATH:$folder/program/bin"
}

# Debian 12 has no micromamba, so py-rattler, the conda project's client library, installs conda-forge's build.
# It takes only the package with the checksum given here, and refuses a download that does not have it.
install_micromamba() {
    local folder=$1 sha256
    case "$(uname -sm)" in
        "Linux x86_64") sha256=8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd ;;
        "Linux aarch64") sha256=e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f ;;
        *) echo "Install micromamba yourself: no checksum is recorded for $(uname -sm)." >&2; return 1 ;;
    esac
    python3 -m venv --clear "$folder/installer" || return
    "$folder/installer/bin/pip" install -q -c "$(dirname "${BASH_SOURCE[0]}")/constraints.txt" py-rattler || return
    "$folder/installer/bin/python" - "micromamba ==2.9.0[sha256=$sha256]" "$folder" <<'END'
import asyncio
import os
import sys

import rattler


async def main(package, folder):
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, f"{folder}/program", cache_dir=f"{folder}/packages", show_progress=False)


asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # In an ordinary exit, a thread of py-rattler can abort the interpreter.
END
}
