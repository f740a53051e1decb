"""The words in a picture, through RapidOCR and the models that its package holds.

Lines are found first and then read one by one, so that the work can stop soon, and so that a line which
gives no text is still counted.
"""

import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from PIL.Image import Image, Resampling, Transform

from _kit_core.errors import InvalidConfigError
from agents_kit.knowledge.reading._pdf_layout import Word

_ENGINE = threading.Lock()  # One page at a time: each takes all cores and hundreds of megabytes.
_LEGIBLE, _SURE = 0.6, 0.9  # The model's confidence in a line.
_DETECTION_SIDE = 1280  # Finding lines needs fewer pixels than reading them.
_REINSTALL = 'In the agents-kit folder, run: pip install --force-reinstall ".[ocr]"'


class _Line(NamedTuple):
    corners: tuple[complex, ...]
    """Clockwise from the top left of its text, with y growing downwards."""
    text: str = ""
    score: float = 0

    @property
    def along(self) -> complex:
        return self.corners[1] - self.corners[0]

    @property
    def height(self) -> float:
        return abs(self.corners[3] - self.corners[0])

    @property
    def length(self) -> float:
        return max(abs(self.along), self.height)

    @property
    def is_upended(self) -> bool:
        return self.height > 1.5 * abs(self.along)

    def turned(self, turns: int) -> "_Line":
        return _Line(self.corners[turns:] + self.corners[:turns])


def read_picture(picture: Image, check_stopped: Callable[[], None]) -> tuple[list[Word], bool]:
    """The lines of text in reading order, and whether some are in doubt."""

    @cache
    def read(line: _Line) -> _Line:
        check_stopped()
        return _recognized(picture, line)

    def read_any_way(line: _Line) -> _Line:
        if read(line).score >= _SURE or not line.is_upended:
            return read(line)
        return max((read(line.turned(turns)) for turns in (0, 1, 3)), key=lambda line: line.score)

    with _ENGINE:
        check_stopped()
        if not (found := _detected(picture)):
            return [], False
        turns = _page_turns(found, read)
        lines = [read_any_way(line.turned(turns)) for line in found]
    # By length on the page, since a line in an unknown script gives few characters or none.
    doubted = sum(line.length for line in lines if not _is_sure(line))
    legible = [line for line in lines if line.score >= _LEGIBLE and line.text]
    return list(_in_reading_order(legible)), doubted > 0.03 * sum(line.length for line in lines)


def _is_sure(line: _Line) -> bool:
    """The model may be sure of the few letters that it knows in a long line."""
    return line.score >= _SURE and len(line.text) >= 0.4 * line.length / line.height


def _page_turns(found: list[_Line], read: Callable[[_Line], _Line]) -> int:
    """The quarter turns of the page, judged by its longest lines."""
    is_sideways = sum(line.length if line.is_upended else -line.length for line in found) > 0
    longest = sorted(found, key=lambda line: -line.length)[:4]

    def score(turns: int) -> float:
        return mean(read(line.turned(turns)).score for line in longest)

    if not is_sideways and score(0) > 0.97:
        return 0
    return max((0, 1, 3) if is_sideways else (0, 2), key=lambda turns: score(turns) + 0.03 * (turns == 0))


def _detected(picture: Image) -> list[_Line]:
    small = picture.copy()
    small.thumbnail((_DETECTION_SIDE, _DETECTION_SIDE))
    boxes = getattr(_engine()(small, use_det=True, use_rec=False), "boxes", None)
    scale = picture.width / small.width
    return [] if boxes is None else [_Line(tuple(scale * complex(x, y) for x, y in box)) for box in boxes]


def _recognized(picture: Image, line: _Line) -> _Line:
    quad = [value for n in (0, 3, 2, 1) for value in (line.corners[n].real, line.corners[n].imag)]
    size = (max(round(abs(line.along)), 1), max(round(line.height), 1))
    strip = picture.transform(size, Transform.QUAD, quad, Resampling.BICUBIC, fillcolor="white")
    result = _engine()(strip, use_det=False, use_rec=True)
    if not getattr(result, "txts", None):
        return line
    return _Line(line.corners, result.txts[0].strip(), result.scores[0])


def _in_reading_order(lines: list[_Line]) -> Iterator[Word]:
    """Row by row, after straightening a page that lay turned or askew."""
    longest = sorted(lines, key=lambda line: -line.length)[: len(lines) // 2 + 1]
    direction = sum(line.along for line in longest) or 1
    if alike := [
        line.along for line in longest if (line.along / direction).real > abs((line.along / direction).imag)
    ]:
        direction = sum(alike)  # Without what stands sideways in a margin.
    rows: list[list[Word]] = []
    for word in sorted(
        (_placed(line, abs(direction) / direction) for line in lines), key=lambda w: -w.bottom - w.top
    ):
        first = rows[-1][0] if rows else None
        if first and first.bottom + first.top - word.bottom - word.top < 1.2 * (word.top - word.bottom):
            rows[-1].append(word._replace(bottom=first.bottom, top=first.top))
        else:
            rows.append([word])
    for row in rows:
        for number, word in enumerate(sorted(row, key=lambda word: word.left)):
            yield word._replace(starts_line=number == 0)


def _placed(line: _Line, straighten: complex) -> Word:
    """The detector pads its boxes, which would hide the gaps between columns."""
    middle = sum(line.corners) / 4 * straighten
    reach = max(abs((line.along * straighten).real) / 2 - 0.2 * line.height, 1)
    x, y, rise = middle.real, -middle.imag, 0.4 * line.height
    return Word(line.text, x - reach, x + reach, y - rise, y + rise, False)


@cache
def _engine() -> Any:
    # ONNX Runtime's official builds report usage unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        import rapidocr

        onnxruntime.disable_telemetry_events()
        models = Path(rapidocr.__file__).parent / "models"
        settings = {
            # Given no path, RapidOCR would download a model that is missing or altered.
            "Det.model_path": _model(models, "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": _model(models, "PP-OCRv6_rec_small.onnx"),
            "Det.limit_side_len": 64,  # By default it enlarges a small picture, at the cost of a page.
            "Det.max_candidates": 5000,
            "Global.use_cls": False,  # It turns over lines that were upright.
            "Global.use_preprocess_img": False,
            "Global.log_level": "critical",
        }
        return rapidocr.RapidOCR(params=settings)
    except ImportError as error:
        remedy = _REINSTALL
        if "libGL" in str(error) or "libxcb" in str(error):  # Another package brought the desktop OpenCV.
            remedy = (
                "Run: pip uninstall opencv-python && pip install --force-reinstall opencv-python-headless"
            )
        raise InvalidConfigError(f"The 'ocr' extra cannot be loaded ({error}).", remedy) from error


def _model(folder: Path, name: str) -> str:
    if not (folder / name).is_file():
        raise InvalidConfigError(f"The 'ocr' extra lacks its model {name}.", _REINSTALL)
    return str(folder / name)
