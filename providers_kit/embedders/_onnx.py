"""A sentence embedder that runs in this process, on ONNX Runtime."""

import asyncio
import copy
import os
import re
import threading
import warnings
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, Self

from _kit_core.errors import IntegrationError, InvalidConfigError
from _kit_core.progress import say
from _kit_core.threads import Threads
from _kit_core.values import first_line, well_formed

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# From U+2E80 on, as in Chinese, a single character has a meaning.
_MEANINGLESS = re.compile(r"\[UNK]|<unk>|(?:##)?[^\u2e80-\U0010ffff]")
_TOKENIZER = "tokenizer.json"
_INT8 = "int8"
_WEIGHTS = {None: "model.onnx", _INT8: "model_quantized.onnx"}
_MEGABYTES = {None: 90, _INT8: 23}  # Of the default model.
_TEXTS_PER_CALL = 8  # A cancelled call ends after these.
_MAX_CORES = 8


class OnnxEmbedder:
    """Embeds with a model from the Hugging Face hub, fetched once, or from a folder.

    A folder holds `tokenizer.json`, and `model.onnx` or `onnx/model.onnx`. `max_tokens` and `pooling` are
    those that the model was trained with; a longer text is cut. `quantized` makes new indexes with
    `model_quantized.onnx`, as the default model does unless told otherwise. An index is always searched and
    extended with the weights that made it. Called directly, `embed` uses the full ones unless `quantized`.
    """

    def __init__(
        self,
        model_or_folder: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        max_tokens: int = 256,
        pooling: Literal["mean", "cls"] = "mean",
        quantized: bool | None = None,
    ) -> None:
        if max_tokens < 16 or pooling not in ("mean", "cls"):
            raise InvalidConfigError("Give OnnxEmbedder 16 or more max_tokens, and 'mean' or 'cls' pooling.")
        named = isinstance(model_or_folder, str) and _HUB_NAME.fullmatch(model_or_folder)
        self._source = str(model_or_folder if named else Path(model_or_folder).expanduser().absolute())
        self.max_tokens = max_tokens
        """The most tokens of one text that the model sees. The rest is cut."""
        self._pooling = pooling
        self._variant = _INT8 if quantized else None
        # A subclass or a wrapper may rely on the vectors that `embed` has always given.
        is_default = quantized is None and self._source == DEFAULT_MODEL and type(self) is OnnxEmbedder
        self._for_new_indexes = _INT8 if is_default else self._variant
        self._loading = threading.Lock()
        self._models: dict[str | None, _Model] = {}
        self._cores = min(os.cpu_count() or 1, _MAX_CORES)
        # The extra thread lets a query pass an ingest.
        self._threads = Threads("embedder", limit=self._cores + 1, daemon=False)

    @property
    def name(self) -> str:
        """Identifies the model and its pooling. Vectors made under different names are never compared."""
        return f"onnx/{self._source}" + ("" if self._pooling == "mean" else "#cls")

    @property
    def variant(self) -> str | None:
        """The weights for a new index: `"int8"`, or `None` for those of full precision."""
        model = self._models.get(self._for_new_indexes)
        return model.variant if model else self._for_new_indexes

    def with_variant(self, variant: str | None) -> Self:
        """This embedder with those weights. The two share their threads, and are closed together."""
        if variant == self._variant == self._for_new_indexes or variant not in _WEIGHTS:
            return self
        other = copy.copy(self)
        other._variant = other._for_new_indexes = variant  # noqa: SLF001 - a copy of this object
        return other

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
        """One vector for each text, in order. The first call loads the model, and downloads it if need be."""
        step = max(1, min(_TEXTS_PER_CALL, len(texts) // self._cores))
        calls = [texts[start : start + step] for start in range(0, len(texts), step)]
        vectors: list[list[float]] = []
        for start in range(0, len(calls), self._cores):
            at_once = (self._threads.run(self._embed, call) for call in calls[start : start + self._cores])
            vectors += chain.from_iterable(await asyncio.gather(*at_once))
        return vectors

    async def close(self) -> None:
        """Stop the threads and unload the model. Closing again does nothing."""
        await self._threads.close()
        self._models.clear()

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        model = self._loaded()
        try:
            return [model.embed(text, self.max_tokens, self._pooling) for text in texts]
        except Exception as error:
            raise IntegrationError(
                f"The model {self._source} failed ({first_line(error)}).",
                "Check that it is a sentence embedder, and that max_tokens is within its limit.",
            ) from error

    def _loaded(self) -> "_Model":
        if model := self._models.get(self._variant):  # The lock may be held for a download of other weights.
            return model
        with self._loading:
            if self._variant not in self._models:
                tokenizer, weights = _find_files(self._source, self._variant)
                try:
                    self._models[self._variant] = _Model(tokenizer, weights)
                except Exception as error:
                    raise InvalidConfigError(
                        f"The model {self._source} cannot be loaded ({first_line(error)}).",
                        f"Replace or delete its files in {tokenizer.parent}.",
                    ) from error
            return self._models[self._variant]


class _Model:
    def __init__(self, tokenizer: Path, weights: Path) -> None:
        # ONNX Runtime's official builds report usage unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Failures are raised; they need not be printed too.
        options.intra_op_num_threads = 1  # A text for each core costs less than all cores on each text.
        self.variant = _INT8 if weights.name == _WEIGHTS[_INT8] else None
        self.tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def embed(self, text: str, max_tokens: int, pooling: str) -> list[float]:
        """One text to a run, since a quantized model scales its numbers by all that the run holds."""
        import numpy as np
        from tokenizers import Truncation

        tokens = self.tokenizer.encode(well_formed(text), padding=None, truncation=Truncation(max_tokens))
        ids = np.array([tokens.ids], np.int64)
        tensors = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        [states] = self._session.run(None, {name: tensors[name] for name in self._inputs})[0]
        if states.ndim == 2:  # Some exports pool for themselves.
            states = states[0] if pooling == "cls" else states.sum(axis=0)
        return list((states / np.linalg.norm(states)).tolist())


def _find_files(source: str, variant: str | None) -> tuple[Path, Path]:
    folder, name = Path(source), _WEIGHTS[variant]
    if not folder.is_absolute() and not folder.is_dir():
        return _from_hub(source, variant)
    # A folder under the default model's name may hold only the full weights.
    names = (name, _WEIGHTS[None]) if source == DEFAULT_MODEL else (name,)
    for weights in (place / file for file in names for place in (folder, folder / "onnx")):
        if weights.is_file() and (folder / _TOKENIZER).is_file():
            return folder / _TOKENIZER, weights
    raise InvalidConfigError(
        f"{folder} holds no embedding model.", f"Name a folder with {_TOKENIZER} and {name}, or a hub model."
    )


def _from_hub(model: str, variant: str | None) -> tuple[Path, Path]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    warnings.filterwarnings("ignore", "IProgress not found")  # In Jupyter, tqdm asks for ipywidgets.
    # Windows lets few users make links. The hub then stores plain files, which serve as well.
    warnings.filterwarnings("ignore", "`huggingface_hub` cache-system uses symlinks")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def cached(file: str) -> Path | None:
        found = try_to_load_from_cache(model, file)
        return Path(found) if isinstance(found, str) else None

    def download_weights(file: str) -> Path:
        size = f" ({_MEGABYTES[variant]} MB)" if model == DEFAULT_MODEL else ""
        say(f"Downloading the embedding model {model}{size} from Hugging Face, once.")
        try:
            return Path(hf_hub_download(model, file))
        except Exception:
            # A machine that was given the full weights and then cut off from the hub goes on with them.
            if full := cached(f"onnx/{_WEIGHTS[None]}"):
                return full
            raise

    try:
        weights = cached(file := f"onnx/{_WEIGHTS[variant]}") or download_weights(file)
        return cached(_TOKENIZER) or Path(hf_hub_download(model, _TOKENIZER)), weights
    except Exception as error:
        raise IntegrationError(
            f"The embedding model {model} could not be downloaded ({type(error).__name__}).",
            "Check its name and the network, or give OnnxEmbedder a folder, or pass embedder=None for text "
            "search alone.",
        ) from error
