"""Picks the profile that suits a model, from the model's own files."""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from batchwright.errors import BatchwrightError
from batchwright.kinds.conversations.families import FAMILIES, Family
from batchwright.kinds.conversations.profiles.chatml import END, START
from batchwright.kinds.conversations.profiles.model_files import (
    TOKENIZER_NEEDED,
    TRANSFORMERS_NEEDED,
    describing_files,
)
from batchwright.kinds.conversations.records import JsonObject
from batchwright.kinds.conversations.settings import ConversationSettings, Profile

Resolve = Callable[[str], Path]
_OVIS, _PROCESSOR = FAMILIES["ovis2.5"], FAMILIES["processor"]
_ROOM_FOR_TEXT = 4096
_SHAPE = {
    "patch_size": "patch_size",
    "hidden_stride": "merge_size",
    "temporal_patch_size": "temporal_patch_size",
    "image_mean": "image_mean",
    "image_std": "image_std",
}
"""Our settings, and what an image processor's configuration calls them."""
_READS_THE_DATE = "strftime_now"
_ANSWER = "Probe7Word"


class ProfileChoice(NamedTuple):
    settings: JsonObject
    """Nested, to be written over those that were given. None removes a key."""
    notes: list[str]


@dataclass(frozen=True)
class ModelFacts:
    """What a model's configuration files say. Each part is empty if its file is missing."""

    config: JsonObject
    images: JsonObject
    videos: JsonObject
    template: str
    is_bare_file: bool

    @classmethod
    def read(cls, setting: str, name: str, resolve: Resolve) -> ModelFacts:
        path = describing_files(setting, name, resolve)
        folder = path if path.is_dir() else path.parent

        def read(file: str) -> JsonObject:
            try:
                return _section({"": json.loads((folder / file).read_bytes())}, "")
            except (OSError, ValueError):
                return {}

        both, jinja = read("processor_config.json"), folder / "chat_template.jinja"
        template = (read("tokenizer_config.json") | read("chat_template.json")).get("chat_template")
        return cls(
            read("config.json"),
            _section(both, "image_processor") or read("preprocessor_config.json"),
            _section(both, "video_processor") or read("video_preprocessor_config.json"),
            jinja.read_text("utf-8", "replace") if jinja.is_file() else str(template or ""),
            not path.is_dir(),
        )

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type") or "")

    @property
    def description(self) -> str:
        if not self.model_type:
            return "a model with its own template"
        return f"{'an' if self.model_type[0] in 'aeiou' else 'a'} {self.model_type} model"

    def families(self) -> list[Family]:
        """Those whose tensors suit the model, the best first. Empty if its files do not say."""
        named = [family for family in FAMILIES.values() if self.model_type in family.model_types]
        if self.model_type == "ovis2_5":  # Its authors' own class and transformers' share the type.
            return [_OVIS] if "llm_config" in self.config else [FAMILIES["ovis2.5-hf"], _PROCESSOR]
        if self.model_type:
            return [*filter(self._writes_as, named), _PROCESSOR]
        if not self.template:
            return []
        if all(mark in self.template for mark in (START, "<image>", "<video>", "<think>")):
            return [_OVIS]
        alike = [f for f in FAMILIES.values() if f.spatial_positions and self._writes_as(f)]
        named = [f for f in alike if self.images.get("processor_class") == f.processor_class]
        return [*named, _PROCESSOR, *alike]

    def settings_for(self, family: Family) -> JsonObject:
        """Where the model's files depart from its family's defaults."""
        values = {ours: self.images.get(theirs) for ours, theirs in _SHAPE.items()}
        values["tokens_per_second"] = _section(self.config, "vision_config").get(
            "tokens_per_second"
        )
        values |= _budget(self.images, "single_image")
        if family.mixes_media:  # Ovis trains with a smaller budget for each of several images.
            values |= _budget(self.images, "multiple_image")
        if family.whole_video_budget:
            values |= _budget(self.videos, "video")
            values |= {name: self.videos.get(name) for name in ("fps", "min_frames", "max_frames")}
        if self.model_type == "ovis2_5" and family.separates_videos:
            ids = {
                kind: [
                    self.config.get(f"{kind}{part}_token_id", usual)
                    for part, usual in zip(("_start", "", "_end"), markers, strict=True)
                ]
                for kind, markers in family.markers.items()
            }
            if any(tuple(ids[kind]) != family.markers[kind] for kind in ids):
                values["visual_token_ids"] = ids
        usual = vars(Profile(name=family.name))
        return {key: value for key, value in values.items() if value not in (None, usual[key])}

    @property
    def may_have_preamble(self) -> bool:
        """False if an answer's own text is all that follows the template's prompt."""
        for form in (str, lambda text: [{"type": "text", "text": text}]):
            question = {"role": "user", "content": form("Q")}
            whole = self._rendered([question, {"role": "assistant", "content": form(_ANSWER)}])
            if _ANSWER in whole:
                prompt = self._rendered([question], add_generation_prompt=True)
                return whole.partition(_ANSWER)[0].strip() != prompt.strip()
        return bool(self.template)

    def _rendered(self, messages: Sequence[Mapping[str, object]], **variables: object) -> str:
        """Nothing if the template needs more than Jinja, as transformers may be missing."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            template = jinja.from_string(self.template)
            return template.render(messages=messages, bos_token="", eos_token="", **variables)
        except Exception:  # A template may raise anything.
            return ""

    def _writes_as(self, family: Family) -> bool:
        """Whether the model's template makes a Qwen family's text, as a reasoning one does not."""
        if not self.template:
            return True
        question = [{"type": "image"}, {"type": "text", "text": "Q"}]
        messages: list[JsonObject] = [
            {"role": "user", "content": question},
            {"role": "assistant", "content": "A"},
        ]
        turns = [("system", family.system_prompt)] if family.system_prompt else []
        turns += [("user", "".join(map(str, family.markers["image"])) + "Q"), ("assistant", "A")]
        ours = "".join(f"{START}{role}\n{text}{END}\n" for role, text in turns)
        return self._rendered(messages) == ours


def choose_profile(given: Mapping[str, object], resolve: Resolve) -> ProfileChoice:
    """For `add`, whose nested `--set` values are `given`. A profile that they name stays."""
    profile = _section(given, "profile") or {"name": given.get("profile") or None}
    setting = "profile.model" if profile.get("model") else "tokenizer"
    if not (name := profile.get("model") or given.get("tokenizer")):
        return ProfileChoice({}, [f"{TOKENIZER_NEEDED} The dataset cannot be built until then."])
    facts = ModelFacts.read(setting, str(name), resolve)
    families, notes = facts.families(), []
    if chosen := profile.get("name"):
        if (family := FAMILIES.get(str(chosen))) is None:
            return ProfileChoice({}, [])  # Checking the settings will name the choices.
        notes += _mismatch(facts, family)
    elif facts.is_bare_file or not families:
        note = (
            "A tokenizer.json alone does not say which model it belongs to, so the tensors will be "
            "those of Ovis2.5. For another model, set `tokenizer` to its folder or its hub name."
        )
        return ProfileChoice({}, [note, *_mismatch(facts, _OVIS)])
    else:
        family = families[0]
        how = "" if family.patched else ", which uses the model's own chat template"
        notes.append(f"It is {facts.description}, so the profile is {family.name}{how}.")
    values: JsonObject = {"name": family.name}
    if not family.patched:
        values["model"] = name
        if _READS_THE_DATE in facts.template and "template_date" not in profile:
            values["template_date"] = datetime.date.today().isoformat()
            notes.append("Its template writes the date, which profile.template_date now fixes.")
        if facts.may_have_preamble and "train_preamble" not in profile:
            values["train_preamble"] = True
            notes.append(
                "With profile.train_preamble, the loss covers whatever its template writes at the "
                "start of an answer."
            )
        if facts.images and "compact_pixels" not in profile:
            values["compact_pixels"] = True
            notes.append("With profile.compact_pixels, pixels are stored at a byte a value.")
        if find_spec("transformers") is None:
            notes.append(TRANSFORMERS_NEEDED)
        return ProfileChoice({"tokenizer": None, "profile": values}, notes)
    if not chosen and (own := _with_room(family, facts.settings_for(family))):
        values |= {key: value for key, value in own.items() if key not in profile}
        notes.append(f"Its files set these under `profile`: {', '.join(own)}.")
    return ProfileChoice({"tokenizer": name, "profile": {**values, "model": None}}, notes)


def format_warnings(settings: ConversationSettings, resolve: Resolve) -> Iterator[str]:
    """Says where the tensors will not be those that the named model takes."""
    profile = settings.profile
    setting = "tokenizer" if profile.family.patched else "profile.model"
    try:
        facts = ModelFacts.read(setting, profile.model or settings.tokenizer or "", resolve)
    except BatchwrightError:
        return  # Only the tokenizer is needed, and an offline cache may hold nothing else.
    if mismatch := _mismatch(facts, profile.family):
        yield from mismatch
    elif profile.family.patched:
        for key, theirs in facts.settings_for(profile.family).items():
            if key in (*_SHAPE, "visual_token_ids") and theirs != getattr(profile, key):
                yield f"The model's files have {theirs} for profile.{key}. Set it to that."
    elif _READS_THE_DATE in facts.template and profile.template_date is None:
        yield (
            "The model's chat template writes today's date, so a build on another day gives other "
            "tokens. Set profile.template_date."
        )


def _mismatch(facts: ModelFacts, family: Family) -> list[str]:
    if not (suitable := facts.families()) or family in suitable:
        return []
    remedy = f"Set `profile.name: {suitable[0].name}`"
    if not suitable[0].patched:
        remedy += ", and give its folder or hub name as `profile.model` in place of `tokenizer`"
    elif not family.patched:
        remedy += ", and give it as `tokenizer` in place of `profile.model`"
    return [
        f"The tokenizer belongs to {facts.description}, but the tensors are in the format of "
        f"{family.name}, which that model was not trained on. {remedy}."
    ]


def _with_room(family: Family, values: JsonObject) -> JsonObject:
    """Raises the maximum length if the model's largest image would not fit in it."""
    profile = Profile.model_validate({"name": family.name, **values})
    tokens = profile.single_image_max_pixels // (profile.patch_size * profile.hidden_stride) ** 2
    if tokens < (profile.multimodal_max_length or 0):
        return values
    return {**values, "multimodal_max_length": tokens + _ROOM_FOR_TEXT}


def _budget(config: JsonObject, name: str) -> JsonObject:
    size = _section(config, "size")
    return {
        f"{name}_{end}_pixels": config.get(f"{end}_pixels") or size.get(f"{edge}_edge")
        for end, edge in (("min", "shortest"), ("max", "longest"))
    }


def _section(values: Mapping[str, object], key: str) -> JsonObject:
    found = values.get(key)
    return found if isinstance(found, dict) else {}
