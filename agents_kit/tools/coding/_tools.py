"""The coding tools, declared."""

from collections.abc import Mapping
from dataclasses import replace

from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.tools._builtin import check_seconds
from agents_kit.tools.coding._bash import ABOUT_THE_SHELL
from agents_kit.tools.coding._reading import Search, ls, read
from agents_kit.tools.coding._shell import Shell, bash_input, bash_output
from agents_kit.tools.coding._writing import edit, write


def coding_tools(*, env: Mapping[str, str] | None = None, search_timeout: float = 30) -> list[Tool]:
    """`read`, `write`, `edit`, `bash`, `grep`, `find`, `ls`, `bash_input` and `bash_output`.

    Args:
        env: Variables that commands get beside the few that they inherit.
        search_timeout: Seconds after which `grep` and `find` give up.
    """
    check_seconds("search_timeout", search_timeout)
    shell, search = Shell(dict(env or {})), Search(search_timeout)
    bash = tool(shell.bash, approval=_is_unconfined, sequential=True, tags=["shell"])
    if ABOUT_THE_SHELL:
        bash = tool(bash, description=f"{bash.spec.description}\n\n{ABOUT_THE_SHELL}")
    # Changes are sequential, since a model that edits a file and runs it in one reply means that order.
    return [
        _on_path(tool(read, idempotent=True, tags=["read"])),
        _on_path(tool(write, approval=_is_unconfined, sequential=True, tags=["write"])),
        _on_path(tool(edit, approval=_is_unconfined, sequential=True, tags=["write"])),
        bash,
        _on_path(tool(search.grep, idempotent=True, tags=["read"])),
        _on_path(tool(search.find, idempotent=True, tags=["read"])),
        _on_path(tool(ls, idempotent=True, tags=["read"])),
        tool(bash_input, approval=_is_unconfined, sequential=True, tags=["shell"]),
        tool(bash_output, idempotent=True, tags=["read", "shell"]),
    ]


def _on_path(declared: Tool) -> Tool:
    return replace(declared, path_argument="path")


def _is_unconfined(workspace: WorkspaceInfo) -> bool:
    return workspace.context.sandbox == "full_access"
