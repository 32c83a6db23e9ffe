"""The short way through the encoder gives just what encoding one record does."""

import random
from pathlib import Path

import pytest

from batchwright.context import Context
from batchwright.kinds.conversations import measure
from batchwright.kinds.conversations.profiles import make_encoder
from batchwright.kinds.conversations.profiles.bare import encode_bare
from batchwright.kinds.conversations.profiles.model_files import model_content
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.testing import build
from batchwright.workspace import Workspace
from tests.conversations.chat_models import CHATML, save_tokenizer, shipped_template
from tests.conversations.helpers import record, write_lines

FRAGMENTS = (
    *["Hello.", " What is it?", " ", "\n", "é", "7"] * 8,
    *("<think>", "</think>", "<|im_end|>", "<|image_pad|>", "<image>", "<video>", "<", "~"),
)
ROLES = ("system", "human", "gpt", "ignored_gpt", "tool")
CASES = [
    (None, {}),
    (None, {"profile": {"name": "qwen2.5-vl", "text_max_length": 50}, "pad_token": "~"}),
    (None, {"profile": "qwen3-vl", "system_prompt": "<|image_pad|>", "train_on": "last_answer"}),
    ("smollm2", {"profile": {"text_max_length": 140}, "pad_token": "~"}),
    ("qwen3", {"profile": {"train_preamble": True}, "train_on": "last_answer"}),
    ("refusing", {"system_prompt": "Be brief."}),
]


def records(count):
    rng = random.Random(0)
    for _ in range(count):
        roles = ["system", "human", "gpt", "human", "gpt"][rng.randrange(2) : rng.randint(2, 5)]
        turns = [
            [
                rng.choice(ROLES) if rng.random() < 0.1 else role,
                "A" * (rng.random() < 0.9) + "".join(rng.choices(FRAGMENTS, k=rng.randrange(5))),
            ]
            for role in roles
        ]
        yield {"turns": turns} | ({"plain": True} if rng.random() < 0.05 else {})


@pytest.mark.parametrize(("template", "given"), CASES)
def test_values_and_tokens_equal_those_of_one_record(tmp_path, tokenizer, template, given):
    if template is None:
        given = given | {"tokenizer": str(tokenizer)}
    else:
        if template == "refusing":
            source = "{{ raise_exception('No') if '7' in messages[-1].content }}" + CHATML
        else:
            source = shipped_template(template)
        profile = save_tokenizer(tmp_path, tokenizer, source)[1]
        given = given | {"profile": profile | given.get("profile", {})}
    settings = ConversationSettings(kind="conversations", source=".", **given)
    encoder, every = make_encoder(settings, model_content(settings, Path)), list(records(300))
    found = [
        one._replace(place=start + one.place)
        for start in range(0, len(every), 5)
        for one in encode_bare(encoder, every[start : start + 5])
    ]
    assert 30 < len(found) < len(every)
    for place, values, tokens, length in found:
        whole = encoder.encode(every[place], tmp_path, {})
        assert list(values.items()) == list(whole.values.items()), every[place]
        assert (tokens, [length], []) == (whole.tokens.tobytes(), whole.sizes, whole.findings)


def test_the_format_is_cached_until_a_setting_changes(tmp_path, tokenizer, monkeypatch):
    source = write_lines(tmp_path / "a.jsonl", [record()])
    given = {"kind": "conversations", "source": source, "tokenizer": tokenizer}
    layouts = []
    for pad_token in ("~", "^"):
        root = build(tmp_path / "w", "d", "manifest", **given, pad_token=pad_token)
        context = Context.load(Workspace(root), "d").at("validate")
        layouts.append(measure.encoder_of(context).layout)
        with monkeypatch.context() as patch:
            patch.delattr(measure, "encoder_of")
            assert measure.layout_of(context) == layouts[-1]
    assert layouts[0] != layouts[1]
