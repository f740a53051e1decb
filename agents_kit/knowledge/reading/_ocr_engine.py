"""The words in a picture, through RapidOCR and the models that its package holds."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from PIL.Image import Image, Transpose

from _kit_core.errors import InvalidConfigError
from agents_kit.knowledge.reading._pdf_layout import Word

_ENGINE = threading.Lock()  # One page at a time: each takes all cores and hundreds of megabytes.
_LEGIBLE, _SURE = 0.6, 0.9  # The model's confidence in a line.
_REINSTALL = 'In the agents-kit folder, run: pip install --force-reinstall ".[ocr]"'


class _Found(NamedTuple):
    text: str
    score: float
    corners: list[complex]
    """Clockwise from the top left, with y growing downwards."""

    @property
    def along(self) -> complex:
        return self.corners[1] - self.corners[0]

    @property
    def height(self) -> float:
        return abs(self.corners[3] - self.corners[0])


def read_picture(picture: Image, check_stopped: Callable[[], None]) -> tuple[list[Word], bool]:
    """The lines of text in reading order, and whether some are in doubt."""

    def attempt(turned: Image) -> list[_Found]:
        with _ENGINE:
            check_stopped()
            return _find(turned)

    found = attempt(picture)
    if sum(line.height > 1.5 * abs(line.along) for line in found) * 2 > len(found):
        picture = picture.transpose(Transpose.ROTATE_90)
        found = max(attempt(picture), found, key=lambda lines: round(_sure_share(lines), 1))
    if found and _sure_share(found) < 0.5:
        found = max(found, attempt(picture.transpose(Transpose.ROTATE_180)), key=_sure_share)
    legible = [line for line in found if line.score >= _LEGIBLE and line.text.strip()]
    return list(_in_reading_order(legible)), _sure_share(found) < 0.95


def _sure_share(found: list[_Found]) -> float:
    """By length on the page, since a line in an unknown script gives few characters or none."""
    lengths = [(max(abs(line.along), line.height), line.score >= _SURE) for line in found]
    return sum(length for length, is_sure in lengths if is_sure) / (sum(n for n, _ in lengths) or 1)


def _find(picture: Image) -> list[_Found]:
    result = _engine()(picture)
    if getattr(result, "txts", None) is None:
        return []
    return [
        _Found(text, score, [complex(x, y) for x, y in box])
        for text, score, box in zip(result.txts, result.scores, result.boxes, strict=True)
    ]


def _in_reading_order(found: list[_Found]) -> Iterator[Word]:
    """Line by line, after straightening a page that lay askew."""
    if not found:
        return
    longest = sorted(found, key=lambda line: -abs(line.along))[: len(found) // 2 + 1]
    slope = median(math.atan2(line.along.imag, line.along.real) for line in longest)
    straighten = complex(math.cos(slope), -math.sin(slope))
    rows: list[list[Word]] = []
    for word in sorted((_placed(line, straighten) for line in found), key=lambda word: -word.bottom):
        if rows and rows[-1][0].bottom - word.bottom < 0.6 * (word.top - word.bottom):
            rows[-1].append(word._replace(bottom=rows[-1][0].bottom, top=rows[-1][0].top))
        else:
            rows.append([word])
    for row in rows:
        for number, word in enumerate(sorted(row, key=lambda word: word.left)):
            yield word._replace(starts_line=number == 0)


def _placed(line: _Found, straighten: complex) -> Word:
    """The detector pads its boxes, which would hide the gaps between columns."""
    middle = sum(line.corners) / 4 * straighten
    reach, rise = max(abs(line.along) / 2 - 0.2 * line.height, 1), 0.4 * line.height
    x, y = middle.real, -middle.imag
    return Word(line.text.strip(), x - reach, x + reach, y - rise, y + rise, False)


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
            "Global.use_cls": False,  # It turns over lines that were upright.
            "Global.text_score": 0.0,
            "Global.log_level": "critical",
            "Rec.rec_batch_num": 1,  # A batch is padded to its longest line.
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
