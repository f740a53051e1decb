"""No image in a history can make a model refuse the conversation."""

import random
from base64 import b64decode, b64encode
from io import BytesIO

import PIL.Image
import pytest

from agents_kit import IntegrationError, UnsupportedError
from providers_kit import AssistantMessage, Image, Text, ToolCall, ToolMessage, UserMessage
from tests.providers.hosted import Claude, DeepSeek, blocks_of
from tests.providers.server import Raw, ask, user
from tests.providers.vendors import CHAT, OLLAMA, compact, says


def picture(width, height, kind="png", *, label=None, noise=False, mode="RGB", colour="red"):
    size = width, height
    pixels = random.Random(0).randbytes(3 * width * height) if noise else None
    (PIL.Image.frombytes(mode, size, pixels) if noise else PIL.Image.new(mode, size, colour)).save(
        file := BytesIO(), kind
    )
    return Image(data=b64encode(file.getvalue()).decode(), media_type=f"image/{label or kind}")


def shows(*images):
    return UserMessage(content=(Text(text="See"), *images))


def received(server):
    blocks = blocks_of(server.answered[-1].body)
    return [
        PIL.Image.open(BytesIO(b64decode(it["source"]["data"]))) for it in blocks if it["type"] == "image"
    ]


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: picture(9000, 90), (2000, 20)),
        (lambda: picture(90, 9000, "jpeg"), (20, 2000)),
        (lambda: picture(3000, 30), (3000, 30)),
        (lambda: picture(40, 40, "bmp"), (40, 40)),
        (lambda: picture(40, 40, "tiff", mode="I;16", colour=30_000), (40, 40)),
        (lambda: picture(40, 40, "jpeg", label="png"), (40, 40)),
        (lambda: picture(1300, 1300, noise=True), (975, 975)),
    ],
)
async def test_an_image_is_scaled_or_converted_only_if_it_has_to_be(connect, make, size):
    provider, server = await connect(Claude(), says())
    await ask(provider, shows(make()), model="claude-haiku-4-5")
    (sent,) = received(server)
    assert (server.refused, sent.size <= size, sent.size[0] * 2 > size[0]) == ([], True, True)
    assert sent.convert("RGB").getpixel((5, 5)) != (255, 255, 255)


async def test_many_images_are_made_small_and_the_oldest_left_out(connect):
    provider, server = await connect(Claude(), says(), says())
    wide = picture(2400, 12)
    await ask(provider, shows(*[wide] * 21), model="claude-haiku-4-5")
    assert {image.size for image in received(server)} == {(2000, 10)}
    await ask(provider, shows(*[wide] * 104), says(), shows(picture(7, 7)), model="claude-haiku-4-5")
    assert (len(received(server)), received(server)[-1].size, server.refused) == (95, (7, 7), [])


async def test_a_damaged_image_fails_its_own_prompt_and_no_later_one(connect, told):
    whole = picture(50, 50, noise=True)
    damaged = shows(whole, whole.model_copy(update={"data": whole.data[:400]}))
    provider, server = await connect(Claude(), says(), says())
    with pytest.raises(IntegrationError, match="Could not process image"):
        await ask(provider, damaged, model="claude-haiku-4-5")
    for _ in range(2):
        await ask(provider, damaged, user(), model="claude-haiku-4-5")
        assert [image.size for image in received(server)] == [(50, 50)]
    assert (len(server.refused), len(told())) == (2, 1)


async def test_a_model_without_vision_is_told_where_an_image_was(connect):
    provider, server = await connect(DeepSeek(), says())
    calls = AssistantMessage(content=(ToolCall(id="c1", name="look_up"),))
    result = ToolMessage(call_id="c1", name="look_up", content=(picture(5, 5),))
    await ask(provider, shows(picture(5, 5)), calls, result)
    assert compact(server.answered[0].body).count("An image is left out here") == 2


async def test_an_image_that_a_local_server_cannot_decode_is_left_out_later(connect):
    provider, server = await connect(OLLAMA, Raw({"error": "image: unknown format"}, 500), says())
    await ask(provider, shows(Image(data="PHN2Zy8+", media_type="image/svg+xml")), user())
    assert ["PHN2Zy8+" in compact(body) for body in server.bodies] == [True, False]


async def test_a_prompt_about_an_image_is_never_answered_without_it(connect):
    blind = Raw({"error": "this model is missing data required for image input"}, 500)
    provider, _ = await connect(OLLAMA, blind, says(), blind)
    await ask(provider, shows(picture(5, 5)), user())
    with pytest.raises(UnsupportedError, match="reads images"):
        await ask(provider, shows(picture(5, 5)))


async def test_a_refusal_that_does_not_name_the_image_blocks_no_later_prompt(connect):
    provider, server = await connect(
        CHAT, Raw({"error": "messages[1].content must be a string"}, 400), says()
    )
    await ask(provider, shows(picture(5, 5)), user())
    assert ["image_url" in compact(body) for body in server.bodies] == [True, False]


async def test_a_proxy_that_limits_bytes_gets_a_smaller_image(connect):
    provider, server = await connect(CHAT, Raw(b"<html>Request Entity Too Large</html>", 413), says())
    await ask(provider, shows(picture(600, 600, noise=True)))
    assert [len(compact(body)) > 2**20 for body in server.bodies] == [True, False]


async def test_a_server_with_tighter_limits_teaches_them(connect):
    provider, server = await connect(CHAT, Raw({"error": "Unsupported image format: GIF"}, 400), says())
    await ask(provider, shows(picture(5, 5, "gif")))
    assert ["image/gif" in compact(body) for body in server.bodies] == [True, False]
