"""Files stay confined and whole under the names, locks and line ends of Windows and macOS."""

import json
import os
import shutil
import stat
import sys
import unicodedata
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import pytest

from _kit_core.values import read_stored
from agents_kit import (
    BusyError,
    ConflictError,
    InvalidConfigError,
    InvalidInputError,
    NotFoundError,
    WorkspaceContext,
)
from agents_kit._files import names
from agents_kit._files.confined import FileRevert, read_bytes, revert_files
from agents_kit._files.reach import Reach
from agents_kit._files.system import system
from agents_kit._files.walk import walk_files
from agents_kit.config import RepairConfig, Rule
from agents_kit.tools import coding_tools, skill_tools, sql_tool
from providers_kit.testing import call
from tests.support.systems import WINDOWS, WINE, only_on_windows
from tests.tools.conftest import coder, drive, root
from tests.tools.harness import make_files

__all__ = ["coder", "drive", "root"]

needs_loose_names = pytest.mark.skipif(sys.platform == "linux", reason="Linux has one spelling for a name.")
needs_sharing_modes = only_on_windows("Elsewhere an open file can be replaced.")
DECOMPOSED = unicodedata.normalize("NFD", "café.md")


def short(path):
    import win32api

    if (name := Path(win32api.GetShortPathName(str(path))).name) == path.name:
        pytest.skip("This volume makes no short names.")
    return name


@pytest.mark.parametrize(
    "name",
    [
        *(
            "C:foo",
            "D:",
            r"\foo",
            "/foo",
            r"\\?\C:\work\a",
            "//./C:/work/a",
            r"\??\C:\a",
            r"\\.\pipe\a",
            "//a",
        ),
        *(
            r"\\?\UNC\host\share\a",
            "NUL",
            "sub/con",
            "COM1",
            "lpt²",
            "nul.txt",
            "aux .tar.gz",
            "CONIN$",
            "prn/a",
        ),
        *(
            "a:stream",
            "ab:stream",
            "ab::$DATA",
            "sub::$INDEX_ALLOCATION/a",
            ".env.",
            ".env ",
            "sub./a",
            ".. /a",
        ),
        *("...", "a*", "a<", "a\0b"),
    ],
)
def test_a_name_that_may_be_no_plain_file_on_windows_is_refused(name):
    with pytest.raises(InvalidInputError, match="not a valid path"):
        names.windows_path(PureWindowsPath("C:/work"), name)


def test_plain_names_pass_on_windows():
    cwd = PureWindowsPath("//host/share/work")
    for name in ("console.txt", "com10", "null", ".env", "a b/c.d", "~$a.docx"):
        assert names.windows_path(cwd, name) == cwd / name
    assert str(names.windows_path(cwd, "a/../../../../b")) == r"\\host\share\b"
    for path in (cwd, PureWindowsPath("C:/work")):
        assert names.without_prefix(names.with_prefix(path)) == str(path)
    assert names.with_prefix(cwd) == r"\\?\UNC\host\share\work"


def test_other_spellings_are_told_from_links():
    def differs(given, found):
        return names.is_misspelled(PurePosixPath(given), PurePosixPath(found), depth=2)

    assert all(
        differs(given, "/w/.git/config") for given in (".GIT/config", "GIT~1/config", ".g\u200cit/config")
    )
    assert differs(DECOMPOSED, "café.md")
    assert not differs("café.md", DECOMPOSED)
    assert not differs("/W/a/b", "/w/a/b")
    assert not differs("/w/link/b", "/w/a/b")


@needs_loose_names
def test_the_lookup_for_macos_finds_stored_names(tmp_path):
    make_files(tmp_path, {"State/Café.md": ""})
    assert names.as_stored(tmp_path / "sTATE/CAFÉ.MD/New").parts[-3:] == ("State", "Café.md", "New")
    assert names.is_same_entry(tmp_path / "STATE/LOGINS", tmp_path / "State/logins")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a volume that heeds case.")
@pytest.mark.parametrize("as_on_macos", [False, True])
def test_names_stay_apart_on_a_volume_that_heeds_case(tmp_path, root, monkeypatch, as_on_macos):
    monkeypatch.setattr(system, "EXACT_NAMES", not as_on_macos)
    make_files(tmp_path, {"ROOT/a": "", "root/store/a": "", "root/Store/a": "mine"})
    reach = Reach(WorkspaceContext(cwd=root), [root / "store", root / "logins"], exact=True)
    assert read_bytes(reach.resolve("Store/a")) == b"mine"
    with pytest.raises(InvalidInputError, match="outside"):
        reach.resolve("../ROOT/a")
    if as_on_macos:  # Of a folder that is yet to be made, it is not known what else will lead to it.
        with pytest.raises(InvalidInputError, match="logins"):
            reach.resolve("LOGINS/a", write=True)
    else:
        assert reach.resolve("LOGINS/a", write=True) == root / "LOGINS/a"


@needs_loose_names
async def test_no_spelling_passes_a_protection_or_a_rule(drive, root):
    make_files(root, {"vendored-code/lib": "old", "my-secrets/key": "classified", ".env": "classified"})
    hidden = Rule(effect="deny", when=lambda it: it.arguments["path"].startswith((".env", "my-secrets/")))
    read_only = [{"path": root / name, "access": "read_only"} for name in ("vendored-code", "later")]
    coder = await drive(
        roots=[root, *read_only], options={"policy": [hidden], "repair": RepairConfig(max_tool_failures=None)}
    )
    refusals = {
        "STATE/Store/x": "own store",
        "VENDORED-code/lib": "read-only",
        "LATER/x": "read-only",
        ".ENV": "spelled '.env'",
        "My-Secrets/key": "spelled 'my-secrets/key'",
        f"my-secrets{os.sep}key": "denied",
    }
    if WINDOWS:
        refusals |= {
            f"{short(root / 'vendored-code')}/lib": "read-only",
            f"{short(root / 'my-secrets')}/key": "spelled",
            "state/store./x": "dot or a space",
            "./.env::$DATA": "stream",
        }
    results = await coder.use_all(*(call("write", path=path, content="new") for path in refusals))
    for result, cause in zip(results, refusals.values(), strict=True):
        assert cause in result.text
    assert await coder.output("read", path=f"{str(root).upper()}/vendored-code/lib") == "old"
    assert (await coder.chat.read_file(".ENV")).text == "classified"


@only_on_windows("Only Windows' paths compare without case.")
def test_a_name_that_only_python_takes_for_the_root_leads_nowhere_else(tmp_path):
    (tmp_path / "work").mkdir()
    target = Reach(WorkspaceContext(cwd=tmp_path / "work"), []).resolve("../wor\N{KELVIN SIGN}/a", write=True)
    assert target.parent.name == "work"


@pytest.fixture
def no_network(monkeypatch):
    """Fails any call on a share before it reaches the system."""
    from agents_kit._files import win32

    def guard(function):
        def guarded(path, *arguments, **options):
            assert not names.without_prefix(str(path).replace("/", "\\")).startswith("\\\\"), path
            return function(path, *arguments, **options)

        return guarded

    for module, name in [
        (win32, "opened"),
        (os.path, "realpath"),
        (os, "lstat"),
        (os, "stat"),
        (os, "scandir"),
    ]:
        monkeypatch.setattr(module, name, guard(getattr(module, name)))


def pretend_link(monkeypatch, path, target):
    """Have a folder show as a link, as Windows would."""
    lstat, link = os.lstat, SimpleNamespace(st_reparse_tag=stat.IO_REPARSE_TAG_SYMLINK)
    monkeypatch.setattr(os, "lstat", lambda it: link if Path(it).name == path.name else lstat(it))
    monkeypatch.setattr(os, "readlink", lambda _: target)


@only_on_windows("Only Windows reaches a host by a path.")
@pytest.mark.parametrize("sandbox", ["workspace_write", "full_access"])
def test_a_share_is_refused_before_it_is_touched(root, no_network, monkeypatch, sandbox):
    make_files(root, {"link/a": "", "inside/a": "text"})
    reach = Reach(WorkspaceContext(cwd=root, sandbox=sandbox), [])
    resolved = reach.resolve("link/a")
    pretend_link(monkeypatch, root / "link", r"\\?\UNC\host.invalid\share")
    for name in (r"\\host.invalid\share\a", "//host.invalid/share/a", "link/a"):
        with pytest.raises(InvalidInputError, match="outside the workspace"):
            reach.resolve(name)
    with pytest.raises(InvalidInputError, match="link"):
        read_bytes(resolved)
    monkeypatch.setattr(os, "readlink", lambda _: "inside")
    assert read_bytes(reach.resolve("link/a")) == b"text"


@only_on_windows("Only Windows has drives.")
def test_a_root_on_a_mapped_drive_is_reached_by_both_names(no_network, monkeypatch):
    from agents_kit._files import reach, windows

    share = Path("//host.invalid/share/work")
    monkeypatch.setattr(reach, "real", lambda _: share)
    monkeypatch.setattr(windows, "_up_to_link", lambda path: (path, True))
    monkeypatch.setattr(os.path, "lexists", lambda _: True)
    mapped = Reach(WorkspaceContext(cwd="Y:/work"), [], exact=True)
    assert {mapped.resolve(name) for name in ("a", "Y:/work/a", share / "a")} == {share / "a"}
    with pytest.raises(InvalidInputError, match="outside"):
        mapped.resolve("Y:/other/a")


def test_a_link_that_comes_after_the_check_is_not_followed(tmp_path, root, make_link):
    make_files(tmp_path, {"root/folder/a": "public", "outside/a": "classified"})
    target = Reach(WorkspaceContext(cwd=root), []).resolve("folder/a")
    shutil.rmtree(root / "folder")
    make_link(root / "folder", tmp_path / "outside")
    with pytest.raises(InvalidInputError):
        read_bytes(target)
    assert list(walk_files(root)) == []


@needs_sharing_modes
def test_an_open_folder_cannot_be_swapped(root):
    (root / "a/b").mkdir(parents=True)
    with system.open_folder(system.real(root / "a/b")), pytest.raises(PermissionError):
        (root / "a").rename(root / "c")


async def test_the_tools_keep_line_ends_and_show_slashes_at_any_depth(drive, root):
    coder = await drive([coding_tools(), sql_tool()])
    folder = "d" * (9 if WINE else 90)  # Wine cannot name an open file whose path is over 260 characters.
    path = f"{folder}/{folder}/{folder}/é.csv"
    await coder.output("write", path=path, content="n\r\n1\r\n\x1a\r\n")
    await coder.output("edit", path=path.replace("/", os.sep), old_string="1\n\x1a", new_string="2\n3")
    assert (await coder.chat.read_file(path)).data == b"n\r\n2\r\n3\r\n"
    found, summed = await coder.use_all(
        call("grep", pattern="^3$", glob="*/*/*/*.csv"), call("sql", query="SELECT sum(n) s FROM '**/*.csv'")
    )
    assert (found.text, summed.text) == (f"{path}:3:3", "s\n5")
    shutil.rmtree(system.for_system(root / folder))


async def test_a_glob_may_use_the_systems_separator(coder, root):
    make_files(root, {"src/[id]/a.py": "x", "b.py": "x"})
    found, matched = await coder.use_all(
        call("find", pattern="./src/[[]id]/*.py".replace("/", os.sep)),
        call("grep", pattern="x", glob="src/**/*.py".replace("/", os.sep)),
    )
    assert (found.text, matched.text) == ("src/[id]/a.py", "src/[id]/a.py:1:x")


async def test_a_name_that_is_too_long_is_refused_and_stays_out_of_a_redo(coder, root):
    assert "too long" in await coder.refusal("write", path="x" * 256, content="new")
    await coder.chat.undo(files=True)
    await coder.chat.redo(files=True)


async def test_a_skill_gives_only_its_own_files(drive, root):
    files = {
        "SKILL.md": "---\r\ndescription: Helps.\r\n---\r\nDo.",
        "sub/a.md": "one\r\ntwo",
        ".secret-key": "x",
    }
    make_files(root / "helper", files | {"../other": "x"})
    coder = await drive([skill_tools(root)])
    assert (await coder.output("read_skill", name="helper")).endswith(": sub/a.md")
    assert await coder.output("read_skill", name="helper", path=f"sub{os.sep}a.md") == "one\ntwo"
    for path in ["../other", *([short(root / "helper/.secret-key")] if WINDOWS else [])]:
        assert "not a file of this skill" in await coder.refusal("read_skill", name="helper", path=path)


@needs_sharing_modes
async def test_a_file_that_is_open_elsewhere_is_left_whole(coder, root):
    make_files(root, {"a": "old", "b": "old"})
    await coder.use_all(*(call("write", path=name, content="new") for name in "ab"))
    with (root / "a").open("rb"), pytest.raises(BusyError, match="open in another program"):
        await coder.chat.undo(files=True)
    with (root / "a").open("rb"):
        assert "open in another program" in await coder.refusal("write", path="a", content="newer")
    assert {path.name: path.read_text() for path in root.iterdir() if path.is_file()} == {
        "a": "new",
        "b": "new",
    }
    await coder.chat.undo(files=True)
    await coder.chat.undo(files=True)
    assert [(root / name).read_text() for name in "ab"] == ["old", "old"]


@needs_sharing_modes
async def test_a_write_that_an_open_file_refused_is_neither_undone_nor_redone(coder, root):
    make_files(root, {"a": "old"})
    with (root / "a").open("rb"):
        assert "open in another program" in await coder.refusal("write", path="a", content="new")
    await coder.chat.undo(files=True)
    await coder.chat.redo(files=True)
    assert (root / "a").read_text() == "old"
    (root / "a").write_text("saved by the other program")
    await coder.chat.undo(files=True)
    assert (root / "a").read_text() == "saved by the other program"


@only_on_windows("Other systems have modes.")
async def test_attributes_and_access_lists_survive(coder, root):
    import win32api
    import win32security as security

    path, part = root / "a", security.DACL_SECURITY_INFORMATION

    def access_list():
        descriptor = security.GetFileSecurity(str(path), part)
        return security.ConvertSecurityDescriptorToStringSecurityDescriptor(descriptor, 1, part)

    path.write_text("old")
    inherited = access_list()
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    user = security.ConvertSidToStringSid(security.GetTokenInformation(token, security.TokenUser)[0])
    private = security.ConvertStringSecurityDescriptorToSecurityDescriptor(f"D:P(A;;FA;;;{user})", 1)
    security.SetFileSecurity(str(path), part, private)
    win32api.SetFileAttributes(str(path), stat.FILE_ATTRIBUTE_HIDDEN)
    before = access_list()
    await coder.output("edit", path="a", old_string="old", new_string="new")
    assert access_list() == before != inherited
    assert path.stat().st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN

    path.chmod(stat.S_IREAD)
    await coder.chat.undo(files=True)
    assert "write-protected" in await coder.refusal("write", path="a", content="newer")
    assert path.read_text() == "old"


FOREIGN = ("/home/ann", "/home/ann/sub") if WINDOWS else (r"C:\Users\ann", r"C:\Users\ann\sub")


async def test_roots_from_another_system_are_kept_but_never_used(drive, root):
    written = {"roots": [{"path": FOREIGN[0], "access": "read_write"}], "cwd": FOREIGN[1]}
    stored = read_stored(WorkspaceContext.__pydantic_validator__, json.dumps(written).encode())
    coder = await drive(roots=stored.roots, cwd=stored.cwd)
    assert "another kind of system" in await coder.refusal("write", path="a", content="")
    context = (await (await coder.agent.workspace("work", network=True, update=True)).info()).context
    assert context.model_dump(mode="json", include={"roots", "cwd"}) == written
    with pytest.raises(InvalidConfigError, match="root="):
        (context.cwd / "a").read_text()
    await coder.agent.workspace("work", root=root, update=True)
    await coder.output("write", path="a", content="")


def test_a_change_made_on_another_system_is_not_undone_here(root):
    with pytest.raises(ConflictError, match="another system"):
        revert_files(
            WorkspaceContext(cwd=root), [], [FileRevert(Path(FOREIGN[1]), frozenset({None}), b"old")]
        )
    assert list(root.iterdir()) == []


async def test_a_root_of_another_machine_says_what_to_do(drive, tmp_path):
    coder = await drive(roots=[tmp_path / "Users/ann"])
    with pytest.raises(NotFoundError, match="root="):
        await coder.chat.read_file("a")
