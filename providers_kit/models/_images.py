"""Images as a model takes them: scaled, converted or left out. The store keeps the originals."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

from providers_kit._messages import Image, Message, Text, UserMessage
from providers_kit._tokens import Memo
from providers_kit.models._profile import ImageLimits, Profile

if TYPE_CHECKING:
    import PIL.Image

_SMALL_SIDE = 2000
_SMALL_SIZE = 1_000_000
_EVERYWHERE = ("image/png", "image/jpeg")
_USUAL = (*_EVERYWHERE, "image/gif", "image/webp")
_DROP_TOGETHER = 10  # Dropping one old image at a time would change the prompt's prefix at every step.


class _Header(NamedTuple):
    media_type: str | None = None
    side: int = 0


def has_images(messages: Sequence[Message]) -> bool:
    return any(_has_image.each(messages))


def earlier_images(messages: Sequence[Message]) -> list[Image]:
    """All but those of a prompt that was just given. To leave those out would answer another question."""
    return _images_in(messages[:-1] if messages and isinstance(messages[-1], UserMessage) else messages)


async def unreadable(images: Sequence[Image]) -> list[Image]:
    return await asyncio.to_thread(lambda: [image for image in images if _small(image) is None])


async def fit_images(messages: Sequence[Message], profile: Profile) -> tuple[list[Message], list[str]]:
    """The messages with images that the model takes, and a note on each kind of change."""
    return await asyncio.to_thread(_fit, messages, profile)


def _fit(messages: Sequence[Message], profile: Profile) -> tuple[list[Message], list[str]]:
    images, optional = _images_in(messages), len(earlier_images(messages))
    parts: list[Image | Text] = [*images]
    notes = []
    for at, image in enumerate(images[:optional]):
        if not profile.takes("images") or hash(image.data) in profile.refused_parts:
            parts[at] = _left_out("this model does not take it")
            notes = ["does not take some images of the conversation, which are left out"]
    limits = profile.images
    crowded = len(images) > limits.crowd or sum(map(_size, parts)) > limits.total_size
    small = crowded or not profile.takes("large_images")
    parts = [_taken(part, limits, small=small) if isinstance(part, Image) else part for part in parts]
    if any(isinstance(new, Image) and new.data != old.data for new, old in zip(parts, images, strict=True)):
        notes.append("does not take some images in their size or format, so it gets smaller copies")
    if dropped := min(_surplus(parts, limits), optional):
        parts[:dropped] = [_left_out("the conversation has too many")] * dropped
        notes.append("cannot take all the images of the conversation, so the oldest are left out")
    return _with_parts(messages, parts), notes


def _taken(image: Image, limits: ImageLimits, *, small: bool) -> Image:
    """One that cannot be read here is sent as it is, since the server may know its format."""
    media_type, side = _header(image)
    if small:
        fits = media_type in _EVERYWHERE and side <= _SMALL_SIDE and len(image.data) <= _SMALL_SIZE
    else:
        fits = media_type in _USUAL and side <= limits.side and len(image.data) <= limits.size
    if not fits:
        return _small(image) or image
    return image if media_type == image.media_type else image.model_copy(update={"media_type": media_type})


def _surplus(parts: Sequence[Image | Text], limits: ImageLimits) -> int:
    dropped = 0
    while len(parts) - dropped > limits.most or sum(map(_size, parts[dropped:])) > limits.total_size:
        dropped += _DROP_TOGETHER
    return dropped


def _with_parts(messages: Sequence[Message], parts: Sequence[Image | Text]) -> list[Message]:
    """Unchanged messages stay the same objects, whose encodings are cached."""
    remaining, result = iter(parts), []
    for message in messages:
        content = tuple(next(remaining) if isinstance(part, Image) else part for part in message.content)
        result.append(
            message if content == message.content else message.model_copy(update={"content": content})
        )
    return result


def _images_in(messages: Sequence[Message]) -> list[Image]:
    return [part for message in messages for part in message.content if isinstance(part, Image)]


def _size(part: Image | Text) -> int:
    return len(part.data) if isinstance(part, Image) else 0


def _left_out(reason: str) -> Text:
    return Text(text=f"[An image is left out here: {reason}.]")


def _open(image: Image) -> "PIL.Image.Image":
    import PIL.Image

    # Named formats keep Pillow from handing a file to an outside program, as it would PostScript.
    formats = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "ICO", "JPEG2000", "PPM")
    return PIL.Image.open(BytesIO(b64decode(image.data)), formats=formats)


def _read_header(image: Image) -> _Header:
    try:
        with _open(image) as picture:
            kind = "jpeg" if picture.format == "MPO" else str(picture.format).lower()  # A phone's photo.
            return _Header(f"image/{kind}", max(picture.size))
    except Exception:  # Decoders raise errors of many kinds on damaged files.
        return _Header()


def _make_small(image: Image) -> Image | None:
    """A PNG or JPEG that every vendor takes, or `None` if the image cannot be decoded."""
    from PIL import ImageOps

    try:
        with _open(image) as original:
            original.draft("RGB", (_SMALL_SIDE, _SMALL_SIDE))
            picture = _on_white(ImageOps.exif_transpose(original))
    except Exception:  # As above.
        return None
    side, kind = _SMALL_SIDE, "jpeg" if _header(image).media_type == "image/jpeg" else "png"
    while True:
        picture.thumbnail((side, side))
        picture.save(file := BytesIO(), kind, quality=85)
        if len(data := b64encode(file.getbuffer()).decode()) <= _SMALL_SIZE:
            return Image(data=data, media_type=f"image/{kind}")
        side, kind = side if kind == "png" else side * 3 // 4, "jpeg"


def _on_white(picture: "PIL.Image.Image") -> "PIL.Image.Image":
    import PIL.Image

    if picture.mode.startswith("I"):  # Converting 16-bit grey would turn nearly all of it white.
        picture = picture.convert("I").point(lambda value: value / 257)
    if picture.has_transparency_data:
        white = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


_header = Memo(_read_header)
_small = Memo(_make_small)
_has_image: Memo[Message, bool] = Memo(lambda message: bool(_images_in([message])))
