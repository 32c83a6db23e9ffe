"""One rendering finds the same answers in a plain conversation as the search does."""

import datetime
import random

import pytest

from batchwright.kinds.conversations.profiles.outline import Outlines
from batchwright.kinds.conversations.profiles.pretrained import Pretrained
from batchwright.kinds.conversations.profiles.template import ChatTemplate
from batchwright.kinds.conversations.profiles.transcript import Transcript
from batchwright.kinds.conversations.records import Turn
from tests.conversations.chat_models import CHATML, save_tokenizer, shipped_template

FAMILIES = ("smollm2", "qwen3", "llama3_1", "gptoss", "gemma4", "glm4moe", "mistral_medium_3_5")
FRAGMENTS = [
    *["Some", "words", " ", "\n"] * 6,
    *("<think>", "</think>", "<|im_end|>", "<tool_response>", "/no_think", "Turn1Text", "[", "<"),
]


@pytest.fixture
def template_of(tmp_path, tokenizer):
    def make(source):
        model = Pretrained(save_tokenizer(tmp_path, tokenizer, source)[0], None, {})
        return ChatTemplate(model, {}, datetime.date(2026, 1, 2))

    return make


def random_turns(rng):
    roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * rng.randint(1, 2)
    texts = ("".join(rng.choices(FRAGMENTS, k=rng.randrange(4))) for _ in roles)
    return [
        Turn(role, "A" * (rng.random() < 0.9) + text, role == "assistant" and rng.random() < 0.9)
        for role, text in zip(roles, texts, strict=True)
    ]


@pytest.mark.parametrize("with_preamble", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_outline_gives_what_the_search_gives(template_of, family, with_preamble):
    template, rng, used = template_of(shipped_template(family)), random.Random(family), 0
    outlines = Outlines(template, with_preamble)
    every = [random_turns(rng) for _ in range(80)]
    for turns, found in zip(every, outlines.written(every), strict=True):
        if found:
            transcript, used = Transcript(template, turns, (), 1, with_preamble), used + 1
            assert found == (transcript.text, list(transcript.trained_spans())), turns
            assert not any(transcript.omissions())
    assert used >= 10


def test_a_known_order_of_roles_costs_one_rendering(template_of, monkeypatch):
    outlines = Outlines(template := template_of(CHATML), True)
    outlines.written([[Turn("user", "Why?"), Turn("assistant", "So.", True)]])[0]
    renderings, render = [], template.render_many
    monkeypatch.setattr(template, "render_many", lambda m: renderings.extend(m) or render(m))
    text, [span] = outlines.written([[Turn("user", "Who?"), Turn("assistant", "She did.", True)]])[
        0
    ]
    assert text[span.start : span.stop] == "She did.<|im_end|>" and len(renderings) == 1


def test_text_that_the_template_changes_is_left_to_the_search(template_of):
    outlines = Outlines(template_of(CHATML.replace("m.content", "m.content | trim")), True)
    assert outlines.written([[Turn("user", "Why?"), Turn("assistant", "So.", True)]])[0]
    assert not outlines.written([[Turn("user", "Why? "), Turn("assistant", "So.", True)]])[0]
