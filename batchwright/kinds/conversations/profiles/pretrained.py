"""A model's own tokenizer or processor, as transformers loads it from the gathered files."""

from __future__ import annotations

import io
import json
import math
import os
import tempfile
import zipfile
from array import array
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchwright.errors import UsageError, unknown
from batchwright.kinds.conversations.profiles.tokenizing import load_tokenizer
from batchwright.kinds.conversations.profiles.words import WordTokenizer

if TYPE_CHECKING:
    from PIL.Image import Image

Transformers = Any
"""An object of transformers, whose classes gain their attributes at run time."""
_PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_TORCHVISION = "Install it from the same package index as your torch"


class _NoVideos(dict[str, object]):
    """Stands for a video processor, which SmolVLM's processor asks about even for an image."""

    num_frames = fps = None


class Pretrained:
    """`processor` is None for a model that reads only text."""

    def __init__(
        self, tokenizer: Transformers, processor: Transformers, options: Mapping[str, object]
    ) -> None:
        self.tokenizer, self.processor = tokenizer, processor
        self._templated = processor if getattr(processor, "chat_template", None) else tokenizer
        # Options are given when loading, but a processor's class may override some at each call.
        overridden = getattr(processor, "images_kwargs", None) or {}
        self._options = {key: value for key, value in options.items() if key in overridden}

    @property
    def templates(self) -> dict[str, str]:
        """The chat templates by name. Most models have only `default`, and a base model none."""
        template = self._templated.chat_template or {}
        return {"default": template} if isinstance(template, str) else template

    def apply_template(
        self, conversations: Sequence[Sequence[Mapping[str, object]]], **variables: object
    ) -> list[str]:
        batch = [list(messages) for messages in conversations]
        return self._templated.apply_chat_template(batch, tokenize=False, **variables)

    def adds_special_tokens(self, text: str) -> bool:
        """Whether `apply_chat_template` lets the tokenizer add its own tokens to this text."""
        return self.processor is not None and not text.startswith(self.tokenizer.bos_token or "\0")

    def ids(self, text: str, add_special_tokens: bool) -> array[int]:
        if words := self._words_for(add_special_tokens):
            return words.ids(text)
        # A document may be longer than the model's context, of which the tokenizer would warn.
        tokens = self.tokenizer(text, add_special_tokens=add_special_tokens, verbose=False)
        return array("i", tokens["input_ids"])

    def locate(
        self, text: str, spans: Sequence[tuple[int, int]], add_special_tokens: bool
    ) -> tuple[array[int], Sequence[slice | np.ndarray]]:
        """The ids, and for each span of characters, the places of the tokens that overlap it."""
        if (words := self._words_for(add_special_tokens)) and words.locates:
            return words.locate(text, spans)
        tokens = self.tokenizer(
            text, add_special_tokens=add_special_tokens, return_offsets_mapping=True
        )
        offsets = np.fromiter(chain.from_iterable(tokens["offset_mapping"]), np.int64)
        starts, stops = offsets[::2], offsets[1::2]
        places = [np.flatnonzero((stops > start) & (starts < stop)) for start, stop in spans]
        return array("i", tokens["input_ids"]), places

    def expecting(self, texts: Sequence[str]) -> AbstractContextManager[None]:
        """Within it, `locate` is quicker for these texts, if no special tokens are to be added."""
        words = self._words_for(False)
        return words.expecting(texts) if words and words.locates else nullcontext()

    def _words_for(self, add_special_tokens: bool) -> WordTokenizer | None:
        if add_special_tokens and self.tokenizer.num_special_tokens_to_add():
            return None
        return self._words

    @cached_property
    def _words(self) -> WordTokenizer | None:
        """None if transformers' class does more to a text than pass it to `tokenizers`."""
        from transformers import PreTrainedTokenizerFast

        own, names = type(self.tokenizer), ("__call__", "_encode_plus")
        if self.tokenizer.split_special_tokens or any(
            getattr(own, name, None) is not getattr(PreTrainedTokenizerFast, name, None)
            for name in names
        ):
            return None
        content = self.tokenizer.backend_tokenizer.to_str().encode()
        return WordTokenizer(load_tokenizer(content), content)

    def process(
        self, text: str, images: Sequence[Image], options: Mapping[str, object] | None = None
    ) -> dict[str, np.ndarray]:
        # Where there is only torchvision to resize with, NumPy may lack the type of the pixels.
        in_torch = self.processor.image_processor.backend == "torchvision"
        outputs = self.processor(
            text=[text],
            images=[list(images)] if images else None,
            add_special_tokens=self.adds_special_tokens(text),
            return_tensors="pt" if in_torch else "np",
            **{**self._options, **(options or {})},
        )
        return {key: _array(value) for key, value in outputs.items() if key != "attention_mask"}

    def asked_about(
        self,
        images: Sequence[Image],
        question: str = "?",
        options: Mapping[str, object] | None = None,
    ) -> dict[str, np.ndarray]:
        """The processor's outputs for one question about these images."""
        content = [*[{"type": "image"}] * len(images), {"type": "text", "text": question}]
        [text] = self.apply_template([[{"role": "user", "content": content}]])
        return self.process(text, images, options)

    def sizes_in(
        self, outputs: Mapping[str, np.ndarray], images: int
    ) -> list[tuple[int, int] | None]:
        """Each image's height and width as the model sees it, or None if it is tiled."""
        patch = getattr(self.processor.image_processor, "patch_size", None)
        if isinstance(patch, int) and len(grids := outputs.get("image_grid_thw", ())) == images:
            return [(int(rows) * patch, int(columns) * patch) for _, rows, columns in grids]
        shape = np.shape(outputs.get("pixel_values", ()))
        is_whole = len(shape) > 3 and shape[-3] == 3 and math.prod(shape[:-3]) == images
        return [(shape[-2], shape[-1]) if is_whole else None] * images


def _array(values: Transformers) -> np.ndarray:
    is_bfloat16 = str(getattr(values, "dtype", "")) == "torch.bfloat16"
    return np.asarray(values.float() if is_bfloat16 else values)


def load_pretrained(archive: bytes, options: Mapping[str, object] | None = None) -> Pretrained:
    """`options` are those of the image processor."""
    return _load(archive, json.dumps(options or {}))


@lru_cache(2)
def _load(archive: bytes, options_text: str) -> Pretrained:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer

    options = json.loads(options_text)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
        try:
            if any(Path(folder, name).exists() for name in _PROCESSOR_CONFIGS):
                processor = _load_processor(folder, options)
                return Pretrained(processor.tokenizer, processor, options)
            tokenizer = AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, local_files_only=True
            )
        except UsageError:
            raise
        except (OSError, ValueError, ImportError, KeyError, TypeError, AttributeError) as error:
            _require_sound_torchvision()
            raise _does_not_load(str(error).replace(folder, "The model")) from None
    if options:
        raise UsageError("This model reads no images. Remove profile.processor_options.")
    return Pretrained(tokenizer, None, {})


def _require_sound_torchvision() -> None:
    """transformers imports it wherever it is installed, and then blames its own modules."""
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    except (ImportError, OSError, RuntimeError) as error:
        raise UsageError(
            f"torchvision is installed but does not import ({str(error)[:100]}), so transformers "
            f"cannot load profile.model. {_TORCHVISION}, or run `pip uninstall torchvision`."
        ) from None


def _load_processor(folder: str, options: Mapping[str, object]) -> Transformers:
    import transformers

    safely = {"trust_remote_code": False, "local_files_only": True}
    # By default transformers resizes with torchvision if it is there, which gives other pixels.
    automatic: Transformers = transformers.AutoImageProcessor
    load = partial(automatic.from_pretrained, folder, backend="pil", **safely)
    known = load().valid_kwargs.__annotations__
    if unread := sorted(options.keys() - known.keys()):
        raise unknown("processor option", unread[0], sorted(known))
    images = load(**deepcopy(options))
    named = _processor_class(Path(folder))

    def check_argument(self: object, name: str, argument: object) -> None:
        if name != "video_processor":
            named.check_argument_for_proper_class(self, name, argument)

    # This profile takes no video, and every video processor needs torchvision.
    lenient: Transformers = type(
        named.__name__, (named,), {"check_argument_for_proper_class": check_argument}
    )
    return lenient.from_pretrained(
        folder, image_processor=images, video_processor=_NoVideos(), **safely
    )


def _processor_class(folder: Path) -> Transformers:
    """The class that `AutoProcessor` would choose, if it is one of transformers' own."""
    import transformers
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    config: dict[str, str] = {}
    for file in ("config.json", "tokenizer_config.json", *_PROCESSOR_CONFIGS):
        if (folder / file).exists():
            config |= {k: v for k, v in json.loads((folder / file).read_bytes()).items() if v}
    name = config.get("processor_class") or PROCESSOR_MAPPING_NAMES.get(
        config.get("model_type", "")
    )
    if not (name and name.endswith("Processor") and hasattr(transformers, name)):
        raise ValueError(f"transformers has no {name or 'processor for it'}")
    return getattr(transformers, name)


def _does_not_load(error: str) -> UsageError:
    reason = " ".join(error.split()).partition(". ")[0][:300]
    for package in ("torchvision", "num2words", "sentencepiece", "tiktoken", "timm"):
        if package in error.lower():
            remedy = f"Run `pip install {package}`."
            if package == "torchvision":
                remedy = f"{_TORCHVISION}, or install Batchwright with its extra `torchvision`."
            return UsageError(f"profile.model needs {package}, which is missing. {remedy}")
    return UsageError(
        f"profile.model does not load: {reason}. It must have a tokenizer or a processor that "
        "transformers ships, since Batchwright never runs a model's own code."
    )
