"""The words in a picture, through RapidOCR and the models that its package holds.

Lines are found first and then read one by one, so that the work can stop soon, and so that a line which
gives no text is still counted.
"""

import cmath
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from PIL.Image import Image, Resampling, Transform

from _kit_core.errors import InvalidConfigError
from agents_kit.knowledge.reading._ocr import check_stopped, count_page, scale_for
from agents_kit.knowledge.reading._ocr_order import in_reading_order
from agents_kit.knowledge.reading._page_faults import Fault
from agents_kit.knowledge.reading._pdf_layout import Word

_ENGINE = threading.Lock()  # One page at a time: each takes all cores and hundreds of megabytes.
_LEGIBLE, _SURE = 0.6, 0.9  # The model's confidence in a line.
_DETECTION_SCALE = 0.62  # Finding lines needs fewer pixels than reading them.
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

    def runs_into(self, other: "_Line") -> bool:
        if (
            abs(step := other.corners[0] + other.corners[3] - self.corners[1] - self.corners[2])
            > 2 * self.height
        ):
            return False
        step *= abs(self.along) / self.along / self.height / 2  # Along and across this line, in its heights.
        return step.real < 0 and abs(step.imag) < 0.25 and 0.7 < other.height / self.height < 1.4

    def turned(self, turns: int) -> "_Line":
        return _Line(self.corners[turns:] + self.corners[:turns])


def recognize(picture: Image) -> tuple[list[Word], Fault | None]:
    """The lines of one page in reading order, and what is wrong with them. This blocks for seconds."""
    with _ENGINE:
        check_stopped()
        lines = _read_lines(picture)
    count_page()
    if not (legible := [line for line in lines if line.score >= _LEGIBLE and line.text]):
        return [], "wordless"
    # By length on the page, since a line in an unknown script gives few characters or none.
    doubted = sum(line.length for line in lines if not _is_sure(line))
    is_doubtful = doubted > 0.03 * sum(line.length for line in lines)
    return list(in_reading_order(_straightened(legible))), "doubtful" if is_doubtful else None


def _read_lines(picture: Image) -> list[_Line]:
    @cache
    def read(line: _Line) -> _Line:
        check_stopped()
        return _recognized(picture, line)

    def read_any_way(line: _Line) -> _Line:
        if read(line).score >= _SURE or not line.is_upended:
            return read(line)
        return max((read(line.turned(turns)) for turns in (0, 1, 3)), key=lambda line: line.score)

    found = _detected(picture)
    turns = _page_turns(found, read) if found else 0
    return [read_any_way(line) for line in _without_overlaps([line.turned(turns) for line in found])]


def _without_overlaps(found: list[_Line]) -> list[_Line]:
    """Large type is found word by word, and a letter that lies in two boxes would be read twice."""
    direction = sum(line.along for line in found) or 1
    lines: list[_Line] = []
    for line in sorted(found, key=lambda line: (line.corners[0] / direction).real):
        before = next((n for n, other in enumerate(lines) if other.runs_into(line)), None)
        if before is None:
            lines.append(line)
        else:
            start = lines[before].corners
            lines[before] = _Line((start[0], *line.corners[1:3], start[3]))
    return lines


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
    shrink = min(_DETECTION_SCALE * scale_for(*picture.size), 1)
    small = picture.resize((round(picture.width * shrink), round(picture.height * shrink)))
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


def _straightened(lines: list[_Line]) -> list[Word]:
    """The lines as they would stand on a page that lay neither turned nor askew."""
    # What stands sideways in a margin does not count, and long lines count most.
    weighted = [line.along * line.length for line in lines]
    direction = sum(weighted) or 1
    direction = sum(along for along in weighted if abs(cmath.phase(along / direction)) < 0.7) or direction
    return [_placed(line, abs(direction) / direction) for line in lines]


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
