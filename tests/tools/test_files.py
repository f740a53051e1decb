"""`read`, `write`, `edit` and `ls`."""

import asyncio
import base64
import codecs
import errno
import os

import pytest

from agents_kit import ConflictError, InvalidInputError, LimitError, NotFoundError
from providers_kit.testing import call
from tests.support.systems import WINDOWS, WINE, not_on_windows
from tests.tools.harness import make_files

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def test_pages_join_up_to_the_whole_file(coder, root):
    lines = [f"line {number}" for number in range(1, 2501)]
    make_files(root, {"long.txt": "\r\n".join(lines), "wide.txt": "x" * 40_000 + "\nnext"})
    *first, note = (await coder.output("read", path="long.txt")).split("\n")
    assert "offset=2001" in note
    assert first + (await coder.output("read", path="long.txt", offset=2001)).split("\n") == lines
    assert "only 2500 lines" in await coder.refusal("read", path="long.txt", offset=9999)
    wide = await coder.output("read", path="wide.txt")
    assert wide.count("x") == 30_000
    assert "offset=2" in wide


async def test_read_tells_kinds_of_file_apart(coder, root):
    make_files(root, {"picture": PNG, "blob": b"a\0b", "empty": "", "old.txt": b"caf\xe9 au lait"})
    [image] = (await coder.use("read", path="picture")).content
    assert (image.media_type, base64.b64decode(image.data)) == ("image/png", PNG)
    assert "empty" in await coder.output("read", path="empty")
    assert await coder.output("read", path="old.txt") == "caf\ufffd au lait"
    for path, cause in [("blob", "binary"), (".", "folder"), ("no", "not exist")]:
        assert cause in await coder.refusal("read", path=path)
    assert "not a valid path" in await coder.refusal("read", path="a\0b")


@not_on_windows("Windows has no pipes among its files.")
async def test_a_pipe_is_not_waited_for(coder, root):
    os.mkfifo(root / "pipe")
    assert "not a regular" in await coder.refusal("read", path="pipe")


async def test_edit_changes_only_what_it_names(coder, root):
    cases = [
        (codecs.BOM_UTF8 + b"one\r\ntwo\r\nend", codecs.BOM_UTF8 + b"1\r\n2\r\n3\r\nend"),
        (b"top\r\none\ntwo\nend\r\n", b"top\r\n1\n2\n3\nend\r\n"),
        (b"caf\xe9 one\ntwo", b"caf\xe9 1\n2\n3"),
        ("one\ntwo é".encode("utf-16"), "1\n2\n3 é".encode("utf-16")),
    ]
    for before, after in cases:
        (root / "file").write_bytes(before)
        (root / "file").chmod(0o751)
        await coder.output("edit", path="file", old_string="one\ntwo", new_string="1\n2\n3")
        assert (root / "file").read_bytes() == after
        assert (root / "file").stat().st_mode & 0o777 == (0o666 if WINDOWS else 0o751)
    assert sorted(path.name for path in root.iterdir()) == ["file", "state"]


async def test_edit_needs_exactly_one_match(coder, root):
    make_files(root, {"file": "aaa\nb\nb\n"})
    assert "lines 2 and 3" in await coder.refusal("edit", path="file", old_string="b", new_string="c")
    assert "more than once" in await coder.refusal("edit", path="file", old_string="aa", new_string="c")
    assert "not in the file" in await coder.refusal("edit", path="file", old_string="z", new_string="c")
    assert "old_string" in await coder.refusal("edit", path="file", old_string="", new_string="c")
    await coder.output("edit", path="file", old_string="b", new_string=r"\1", replace_all=True)
    assert (root / "file").read_text() == "aaa\n\\1\n\\1\n"


async def test_parallel_edits_of_one_file_lose_nothing(coder, root):
    make_files(root, {"file": " ".join(f"<{n}>" for n in range(12))})
    edits = [call("edit", path="file", old_string=f"<{n}>", new_string=f"[{n}]") for n in range(12)]
    chats = [await coder.workspace.conversation(name) for name in "abcd"]
    await asyncio.gather(*(coder.use_all(*edits[n::4], chat=chat) for n, chat in enumerate(chats)))
    assert (root / "file").read_text() == " ".join(f"[{n}]" for n in range(12))


async def test_write_makes_folders_and_keeps_links(coder, root, make_link):
    await coder.output("write", path="a/b/file", content="one\r\n")
    make_link(root / "link", "a/b/file")
    await coder.output("write", path="link", content="two\r\n")
    assert (root / "a/b/file").read_bytes() == b"two\r\n"
    assert await coder.output("ls") == f"a/\nlink{'' if WINE else '@'}\nstate/"
    assert "offset=2" in await coder.output("ls", limit=1)
    assert "folder" in await coder.refusal("write", path="a", content="")


async def test_undo_puts_files_back_unless_someone_else_changed_one(coder, root):
    make_files(root, {"old": b"\xef\xbb\xbfone\r\n"})
    await coder.use_all(
        call("edit", path="old", old_string="one", new_string="two"),
        call("write", path="new", content="mine"),
    )
    (root / "new").write_text("theirs")
    with pytest.raises(ConflictError, match="new"):
        await coder.chat.undo(files=True)
    assert (root / "old").read_bytes() == b"\xef\xbb\xbftwo\r\n"
    (root / "new").write_text("mine")
    await coder.chat.undo(files=True)
    assert (root / "old").read_bytes() == b"\xef\xbb\xbfone\r\n"
    assert not (root / "new").exists()


async def test_a_write_that_failed_is_neither_undone_nor_redone(coder, root, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    make_files(root, {"notes": "old"})
    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "fsync", no_space)
        assert "No space" in await coder.refusal("write", path="notes", content="new")
    await coder.chat.undo(files=True)
    await coder.chat.redo(files=True)
    assert (root / "notes").read_text() == "old"
    (root / "notes").write_text("theirs")
    await coder.chat.undo(files=True)
    assert (root / "notes").read_text() == "theirs"


async def test_the_application_reads_within_the_same_limits(coder, root):
    make_files(root.parent, {"root/file": b"\0\1", "outside": "x", "root/huge": ""})
    os.truncate(root / "huge", 2**27)
    assert (await coder.chat.read_file("file")).data == b"\0\1"
    for path, error in [("../outside", InvalidInputError), ("no", NotFoundError), ("huge", LimitError)]:
        with pytest.raises(error):
            await coder.chat.read_file(path)
