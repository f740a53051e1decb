import base64
from pathlib import Path

import pytest

from agents_kit import InvalidInputError, open_agent
from providers_kit import Image
from providers_kit.testing import ScriptedModel

PNG = b"\x89PNG\r\n\x1a\n" + b"\xfb\xff" * 100
ENCODED = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    "data",
    [
        ENCODED,
        PNG,
        bytearray(PNG),
        memoryview(PNG),
        base64.b64encode(PNG),
        base64.encodebytes(PNG).decode(),
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
        f"data:image/png;base64,{ENCODED}",
    ],
    ids=range(8),
)
def test_an_image_is_kept_as_plain_base64(data):
    assert Image(data=data) == Image(data=data, media_type="image/png")
    assert Image(data=data).model_dump() == {"type": "image", "data": ENCODED, "media_type": "image/png"}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("https://example.com/cat.png?token=hunter2", "URL.*Download"),
        (b"s3://bucket/hunter2", "URL.*Download"),
        ("photos/hunter2.png", "not base64.*read_bytes"),
        (Path("hunter2"), "a path.*read_bytes"),
        ("some text", "not base64"),
        ("café \ud83d", "not base64"),
        (str(PNG), "not base64"),
        ("data:image/svg+xml,<svg/>", "not base64"),
        ("", "empty"),
        (None, "NoneType"),
    ],
)
@pytest.mark.parametrize("rest", [{}, {"media_type": "image/png"}])
def test_other_data_is_refused_with_the_remedy(data, words, rest):
    with pytest.raises(InvalidInputError, match=words) as refusal:
        Image(data=data, **rest)
    assert "hunter2" not in str(refusal.value)


def test_an_unknown_format_needs_its_media_type():
    assert Image(data=b"BM\xff", media_type="image/bmp").data == "Qk3/"
    with pytest.raises(InvalidInputError, match="media_type"):
        Image(data=b"BM\xff")


def test_an_image_can_always_be_stored():
    assert "image/\ufffd" in Image(data=PNG, media_type="image/\ud83d").model_dump_json()


async def test_a_store_that_holds_an_unchecked_image_still_opens(tmp_path):
    unchecked = Image.model_construct(data="https://example.com/cat.png", media_type="image/png")
    for text, images in [("Look.", [unchecked]), ("And now?", [])]:
        async with open_agent(tmp_path, provider=ScriptedModel("Yes."), embedder=None) as agent:
            chat = await (await agent.workspace("w")).conversation("c")
            assert (await chat.prompt(text, images=images)).output == "Yes."
            assert (await chat.history())[0].content[1] == unchecked
