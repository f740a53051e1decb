"""Skills in the Agent Skills format: listed in the system prompt, and read only when they are needed."""

import asyncio
import html
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from _kit_core.errors import KitError
from _kit_core.values import Value
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool, ToolsetBackend
from agents_kit._files.front_matter import existing_folder, read_front_matter, read_text
from agents_kit._files.reach import follow_within
from agents_kit._files.system import system
from agents_kit._values.tool_results import ToolError

_Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_NAME = re.compile(r"(?=.{1,64}$)[^\W_]+(-[^\W_]+)*")
_MAX_DESCRIPTION = 1024
_MAX_DEPTH = 5
_MAX_LISTED_FILES = 100

logger = logging.getLogger("agents_kit")


class Skill(Value):
    """A folder with a `SKILL.md`: instructions that a model reads only when it needs them."""

    name: str
    """What the model or the user asks for it by."""
    description: str
    """Says when to use it. The system prompt lists this, in up to 1,024 characters."""
    instructions: str
    """The body of `SKILL.md`, after its front matter."""
    folder: Path
    """The folder that holds `SKILL.md` and the files that come with it."""
    listed: bool = True
    """Whether the model is told of it. With `disable-model-invocation: true`, only `prompt` applies it."""

    def prompt(self, request: str = "") -> str:
        """The text of a prompt that applies this skill."""
        return f'<skill name="{html.escape(self.name)}">\n{self.instructions}\n</skill>\n\n{request}'.strip()


async def load_skills(folders: _Folders) -> dict[str, Skill]:
    """The skills under some folders, by name. Of two with one name the first wins; a faulty one is logged."""
    return await asyncio.to_thread(_load, [folders] if isinstance(folders, str | os.PathLike) else folders)


def skill_tools(folders: _Folders) -> ToolsetBackend:
    """A toolset that lists the skills under some folders in the system prompt, and offers `read_skill`."""
    return _SkillToolset(folders)


class _SkillToolset:
    def __init__(self, folders: _Folders) -> None:
        self._folders = folders
        self._tools: list[Tool] | None = None

    async def list_tools(self) -> Sequence[Tool]:
        if self._tools is None:
            skills = {
                name: skill for name, skill in (await load_skills(self._folders)).items() if skill.listed
            }
            self._tools = [_read_skill_tool(skills)] if skills else []
        return self._tools

    async def close(self) -> None:
        """Nothing is kept open."""


def _read_skill_tool(skills: dict[str, Skill]) -> Tool:
    def read_skill(name: str, path: str | None = None) -> str:
        """Read a skill's instructions, or with `path` one of the files that come with it."""
        if name not in skills:
            raise ToolError(f"There is no skill {name!r}. The skills are: {', '.join(skills)}.")
        return _overview(skills[name]) if path in (None, "") else _bundled_file(skills[name], str(path))

    listing = "\n".join(
        f"<skill><name>{html.escape(name)}</name>"
        f"<description>{html.escape(skill.description, quote=False)}</description></skill>"
        for name, skill in skills.items()
    )
    instructions = (
        "When a task matches one of these skills, first call read_skill with its name, then follow it.\n"
        f"<available_skills>\n{listing}\n</available_skills>"
    )
    return replace(tool(read_skill, idempotent=True, tags=["read"]), instructions=instructions)


def _overview(skill: Skill) -> str:
    files = (path.relative_to(skill.folder) for path in skill.folder.rglob("*") if path.is_file())
    names = sorted(path.as_posix() for path in files if path != Path("SKILL.md") and not _is_hidden(path))
    if not names:
        return skill.instructions
    return f"{skill.instructions}\n\nFiles in {skill.folder}: {', '.join(names[:_MAX_LISTED_FILES])}"


def _bundled_file(skill: Skill, path: str) -> str:
    try:
        target = follow_within(skill.folder, system.locate(skill.folder, path))
        if target is None or _is_hidden(target.relative_to(skill.folder)):
            raise ToolError(f"{path!r} is not a file of this skill. Give a path within its folder.")
        return read_text(target)
    except KitError as error:
        raise ToolError(str(error)) from None


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _load(folders: Sequence[str | os.PathLike[str]]) -> dict[str, Skill]:
    skills: dict[str, Skill] = {}
    for folder in folders:
        for path in _skill_folders(existing_folder(Path(folder), "skills"), _MAX_DEPTH):
            try:
                skill = _read_skill(path)
            except (KitError, ValueError) as error:
                logger.warning("The skill in %s is left out: %s", path, error)
                continue
            if skills.setdefault(skill.name, skill).folder != skill.folder:
                logger.warning("The skill in %s is left out: another is named %r.", path, skill.name)
    return skills


def _skill_folders(folder: Path, depth: int) -> Iterator[Path]:
    """A folder with a `SKILL.md` claims all that is under it."""
    if (folder / "SKILL.md").is_file():
        yield folder
    elif depth:
        for child in sorted(folder.glob("[!.]*/")):
            if child.is_dir() and child.name != "node_modules":
                yield from _skill_folders(child, depth - 1)


def _read_skill(folder: Path) -> Skill:
    fields, body = read_front_matter(folder / "SKILL.md")
    name, description = str(fields.get("name") or folder.name), str(fields.get("description") or "").strip()
    if not description:
        raise ValueError("its front matter has no description")
    if name != folder.name or name != name.lower() or not _NAME.fullmatch(name):
        logger.warning("The skill name %r should be its folder's, in lower case with single hyphens.", name)
    return Skill(
        name=name,
        description=description[:_MAX_DESCRIPTION],
        instructions=body,
        folder=system.real(folder),
        listed=str(fields.get("disable-model-invocation")).lower() != "true",
    )
