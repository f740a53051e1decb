"""A sentence embedder that runs in this process, on ONNX Runtime."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from _kit_core.errors import IntegrationError, InvalidConfigError
from _kit_core.progress import say
from _kit_core.threads import Threads
from _kit_core.values import first_line, well_formed

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# From U+2E80 on, as in Chinese, a single character has a meaning.
_MEANINGLESS = re.compile(r"\[UNK]|<unk>|(?:##)?[^\u2e80-\U0010ffff]")
_TOKENIZER, _WEIGHTS = "tokenizer.json", "onnx/model.onnx"
# Small runs stay in the CPU's cache, and a cancelled call ends after the current one.
_TOKENS_PER_RUN = 512
_TEXTS_PER_CALL = 8


class OnnxEmbedder:
    """Embeds with a model from the Hugging Face hub, fetched once, or from a folder.

    A folder holds `tokenizer.json`, and `model.onnx` or `onnx/model.onnx`. `max_tokens` and `pooling` are
    those that the model was trained with; a longer text is cut.
    """

    def __init__(
        self,
        model_or_folder: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        max_tokens: int = 256,
        pooling: Literal["mean", "cls"] = "mean",
    ) -> None:
        if max_tokens < 16 or pooling not in ("mean", "cls"):
            raise InvalidConfigError("Give OnnxEmbedder 16 or more max_tokens, and 'mean' or 'cls' pooling.")
        named = isinstance(model_or_folder, str) and _HUB_NAME.fullmatch(model_or_folder)
        self._source = str(model_or_folder if named else Path(model_or_folder).expanduser().absolute())
        self.max_tokens = max_tokens
        self._pooling = pooling
        self._loading = threading.Lock()
        self._model: _Model | None = None
        # The second thread lets a query pass an ingest.
        self._threads = Threads("embedder", limit=2, daemon=False)

    @property
    def name(self) -> str:
        return f"onnx/{self._source}" + ("" if self._pooling == "mean" else "#cls")

    def count_tokens(self, text: str) -> int:
        """The tokens that the model sees for `text`, its markers included. The first call loads the model."""
        return len(self._loaded().tokenizer.encode(well_formed(text), padding=None, truncation=None))

    def familiarity(self, text: str) -> float:
        """The share of the tokens of `text` that are neither unknown to the model nor lone letters."""
        tokenizer = self._loaded().tokenizer
        tokens = tokenizer.tokenize(
            well_formed(text), add_special_tokens=False, padding=None, truncation=None
        )
        words = [token for token in tokens if any(map(str.isalpha, token))]
        return sum(not _MEANINGLESS.fullmatch(word) for word in words) / len(words) if words else 1.0

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors: dict[int, list[float]] = {}
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            indexes = by_length[start : start + _TEXTS_PER_CALL]
            found = await self._threads.run(self._embed, [texts[index] for index in indexes])
            vectors.update(zip(indexes, found, strict=True))
        return [vectors[index] for index in range(len(texts))]

    async def close(self) -> None:
        await self._threads.close()
        self._model = None

    def _embed(self, texts: list[str]) -> list[list[float]]:
        model = self._loaded()
        try:
            return model.embed(texts, self.max_tokens, self._pooling)
        except Exception as error:
            raise IntegrationError(
                f"The model {self._source} failed ({first_line(error)}).",
                "Check that it is a sentence embedder, and that max_tokens is within its limit.",
            ) from error

    def _loaded(self) -> "_Model":
        with self._loading:
            if self._model is None:
                tokenizer, weights = _find_files(self._source)
                try:
                    self._model = _Model(tokenizer, weights)
                except Exception as error:
                    raise InvalidConfigError(
                        f"The model {self._source} cannot be loaded ({first_line(error)}).",
                        f"Replace or delete its files in {tokenizer.parent}.",
                    ) from error
            return self._model


class _Model:
    def __init__(self, tokenizer: Path, weights: Path) -> None:
        # ONNX Runtime's official builds report usage unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Failures are raised; they need not be printed too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def embed(self, texts: list[str], max_tokens: int, pooling: str) -> list[list[float]]:
        from tokenizers import Truncation

        cut = Truncation(max_tokens)
        rows = [self.tokenizer.encode(well_formed(text), padding=None, truncation=cut).ids for text in texts]
        return [vector for run in _runs(rows) for vector in self._run(run, pooling)]

    def _run(self, rows: list[list[int]], pooling: str) -> list[list[float]]:
        import numpy as np

        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        tensors = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: tensors[name] for name in self._inputs})[0]
        if states.ndim == 3:  # Some exports pool for themselves.
            states = states[:, 0] if pooling == "cls" else (states * mask[..., None].astype("f4")).sum(axis=1)
        unit = states / np.linalg.norm(states, axis=1, keepdims=True)
        return list(unit.tolist())


def _runs(rows: list[list[int]]) -> Iterator[list[list[int]]]:
    step = max(1, _TOKENS_PER_RUN // max(1, *map(len, rows)))
    for start in range(0, len(rows), step):
        yield rows[start : start + step]


def _find_files(source: str) -> tuple[Path, Path]:
    folder = Path(source)
    if not folder.is_absolute() and not folder.is_dir():
        return _from_hub(source)
    for weights in (folder / "model.onnx", folder / _WEIGHTS):
        if weights.is_file() and (folder / _TOKENIZER).is_file():
            return folder / _TOKENIZER, weights
    raise InvalidConfigError(
        f"{folder} holds no embedding model.",
        f"Name a folder with {_TOKENIZER} and model.onnx, or a hub model.",
    )


def _from_hub(model: str) -> tuple[Path, Path]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    warnings.filterwarnings("ignore", "IProgress not found")  # In Jupyter, tqdm asks for ipywidgets.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(file: str) -> Path:
        cached = try_to_load_from_cache(model, file)
        if isinstance(cached, str):
            return Path(cached)
        if file == _WEIGHTS:
            size = " (90 MB)" if model == DEFAULT_MODEL else ""
            say(f"Downloading the embedding model {model}{size} from Hugging Face, once.")
        return Path(hf_hub_download(model, file))

    try:
        weights = fetch(_WEIGHTS)
        return fetch(_TOKENIZER), weights
    except Exception as error:
        raise IntegrationError(
            f"The embedding model {model} could not be downloaded ({type(error).__name__}).",
            "Check its name and the network, or give OnnxEmbedder a folder, or pass embedder=None for text "
            "search alone.",
        ) from error
