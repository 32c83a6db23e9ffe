import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from batchwright.similarity import minhash, tally
from batchwright.similarity.arrays import Scratch, scrambled
from batchwright.similarity.questions import find_questions
from batchwright.similarity.search import components
from batchwright.similarity.texts import find_texts
from batchwright.similarity.words import Text, sign_text, sign_texts
from tests.similarity.support import links_among, prose, with_words_changed

QUESTION = "Which river flows through the old town of Prague in spring?"


def copies(records, system=""):
    return links_among(find_texts, [sign_text(system, turns) for turns in records])


@pytest.mark.parametrize(
    "changed",
    [
        QUESTION.replace("old", "new"),
        QUESTION.replace("Which", "What"),
        QUESTION.replace(" in spring", " in"),
        QUESTION.replace("the old", "the very old"),
        QUESTION.upper().replace(" ", "  ").replace("?", " ..."),
    ],
)
def test_a_question_with_one_word_changed_is_a_near_copy(changed):
    records = [[QUESTION, "Vltava"], [prose(0, 11), "Vltava"], [changed, "Vltava"]]
    assert list(copies(records)) == [(0, 2)]


def test_the_link_says_how_many_words_are_equal():
    text = prose(0, 200)
    found = copies([[text], [with_words_changed(text, range(5, 200, 20))], [prose(1, 200)]])
    assert found[0, 1].reason == "nearly the same text (95% of the words) as"
    assert not copies([[text], [with_words_changed(text, range(0, 200, 5))]])


def test_chinese_is_compared_by_characters():
    text = "请解释为什么天空在晴朗的白天看起来是蓝色的而傍晚是红色的"
    assert list(copies([[text], [text.replace("解", "阐")], [text[::-1]]])) == [(0, 1)]


def test_a_shared_system_prompt_makes_no_copies():
    assert not copies([[prose(seed, 8), "yes"] for seed in range(2)], system=prose(9, 300))


def test_records_that_differ_only_in_their_system_prompts_are_told_apart_by_them():
    asked = ["Is the statement above true or false? Answer in one word.", "true"]
    others = [sign_text("", [f"{asked[0]} {prose(seed, 9)}", "true"]) for seed in range(5)]
    ours = [sign_text(prose(seed, 40), [asked[0]]) for seed in range(2)]
    assert not links_among(find_texts, ours + others)


def test_a_shared_instruction_makes_no_copies_and_hides_none():
    instruction = prose(99, 200)
    questions = [prose(seed, 12) for seed in range(300)]
    questions.append(with_words_changed(questions[7], [4]))
    assert list(copies([[f"{instruction} {text}", "yes"] for text in questions])) == [(7, 300)]


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(
    "turns",
    [
        lambda n: [f"{prose(99, 200)} {prose(n, 12)}", "yes"],
        lambda n: [f"{prose(n, 5 + n)} {prose(99, 200)}", "yes"],
        lambda n: [f"{prose(98, 100)} {prose(n, 9)} {prose(99, 100)}", prose(n + 10, 6)],
        lambda n: [f"{prose(n, 6)} {prose(99, 200)} {prose(n + 10, 6)}", "yes"],
        lambda n: [f"{prose(99, 200)} What is the capital of country{n}?", f"city{n}"],
        lambda n: [prose(99, 200), "Understood.", prose(n, 12), "yes"],
    ],
    ids=["before", "after", "around", "between", "one word each", "in its own turn"],
)
def test_an_instruction_that_few_records_share_makes_no_copies(turns, count):
    assert not copies([turns(n) for n in range(count)])


@pytest.mark.parametrize(
    "copy",
    [
        [with_words_changed(prose(0, 200), range(5, 200, 33)), "yes"],
        [with_words_changed(prose(0, 200), range(50, 53)), "yes"],
        [f"{prose(0, 200)} {prose(1, 10)}", "yes"],
        [prose(0, 200), "no"],
    ],
    ids=["scattered words", "a phrase", "a sentence added", "another label"],
)
def test_a_long_question_is_not_taken_for_an_instruction(copy):
    assert list(copies([[prose(0, 200), "yes"], copy])) == [(0, 1)]


@pytest.mark.parametrize("answers", [[], [prose(1, 100)]], ids=["document", "same long answer"])
def test_a_copy_may_have_a_sentence_rewritten(answers):
    texts = prose(0, 200), with_words_changed(prose(0, 200), range(190, 200))
    assert list(copies([[text, *answers] for text in texts])) == [(0, 1)]


def test_a_template_with_other_numbers_makes_no_copies():
    ask = prose(0, 60) + " What is {} + {}?"
    assert not copies([[ask.format(a, b), str(a + b)] for a in range(20) for b in range(20)])


@pytest.mark.parametrize("count", [3, 5, 2000])
def test_a_crowd_of_copies_is_not_taken_for_an_instruction(count):
    text, rng = prose(0, 120), np.random.default_rng(count)
    records = [[with_words_changed(text, rng.choice(120, 2), f"x{n}y")] for n in range(count)]
    found = copies(records)
    assert np.bincount(components(count, np.array(list(found)))).max() >= 0.99 * count
    assert len(found) < 2 * count


def test_equal_texts_about_different_pictures_are_not_copies():
    signatures = [sign_text("", [QUESTION, "Vltava"], bytes([n % 2 + 1]) * 16) for n in range(3)]
    assert list(links_among(find_texts, signatures)) == [(0, 2)]


def test_empty_texts_match_nothing():
    assert not copies([[""], [], ["..."], ["yes"], ["yes"]])


def contained(training, benchmark):
    signatures = [sign_text("", turns) for turns in (*training, *benchmark)]
    sides = [0] * len(training) + [1] * len(benchmark)
    return links_among(find_questions, signatures, sides, across_only=True)


def test_a_record_that_contains_a_benchmarks_question_is_found():
    training = [
        [f"{prose(0, 300)} {QUESTION} {prose(1, 50)}", "ok"],
        ["Hello", f"You asked: {QUESTION.replace('old', 'new')}"],
        ["Which river flows through Paris?", "The old town of Prague has one too."],
    ]
    found = contained(training, [[prose(2, 20), "a"], [QUESTION, "Vltava"]])
    assert {pair: link.closeness for pair, link in found.items()} == {(0, 4): 1, (1, 4): 1 - 1 / 11}


@pytest.mark.parametrize("instruction", ["True or false?", prose(9, 80)])
def test_a_benchmarks_instruction_is_no_part_of_its_questions(instruction):
    benchmark = [[f"{instruction} {prose(seed, 9)}", "true"] for seed in range(10, 20)]
    training = [[f"{instruction} {prose(1, 9)}", "true"], [f"Tell me: {prose(13, 9)}", "no"]]
    assert list(contained(training, benchmark)) == [(1, 5)]


def test_an_instruction_that_two_questions_share_is_no_part_of_them():
    benchmark = [[f"{prose(9, 200)} {prose(seed, 9)}", "true"] for seed in (10, 11)]
    training = [[f"{prose(9, 200)} {prose(1, 9)}", "true"], [f"Tell me: {prose(11, 9)}", "no"]]
    assert list(contained(training, benchmark)) == [(1, 3)]


def test_a_signature_does_not_depend_on_the_texts_beside_it():
    texts = [Text("Be brief.", [prose(n, 40 * n), "naïve 天空 2*3"], bytes([n])) for n in range(60)]
    texts += [Text("", []), Text("", ["\ud800"]), Text("", ["Plain words, and no others"])]
    assert sign_texts(texts) == [sign_text(*text) for text in texts]


def test_an_instruction_is_known_from_texts_that_resemble_no_other():
    instruction = prose(99, 200)
    pair = [[f"{instruction} {prose(seed, 12)}"] for seed in range(2)]
    assert list(copies(pair)) == [(0, 1)]
    assert not copies(pair + [[f"{instruction} {prose(seed, 3000)}"] for seed in range(2, 4)])


def test_a_text_far_longer_than_a_block_is_compared():
    text = prose(0, 150_000)
    records = [[text], [prose(1, 50)], [with_words_changed(text, range(0, 150_000, 50))]]
    assert list(copies(records)) == [(0, 2)]


def test_every_copy_in_a_crowd_has_its_own_link_to_the_held_out_one(monkeypatch):
    monkeypatch.setattr(minhash, "_MEMBERS_AT_ONCE", 16)
    signatures = [sign_text("", [f"{prose(0, 100)} end{n}"]) for n in range(3)] * 40
    sides = [2 * (row == 50) for row in range(120)]
    found = links_among(find_texts, signatures, sides)
    assert {link.first for link in found.values() if link.second == 50} == {*range(120)} - {50}


def test_a_tally_counts_texts_exactly_across_its_batches(monkeypatch):
    monkeypatch.setattr(tally, "_AT_ONCE", 500)
    rng = np.random.default_rng(0)
    values = rng.zipf(1.3, (400, 20)).astype(np.uint64)
    holders = Counter(value for row in values[50:].tolist() for value in set(row))
    with Scratch(None, np.uint64) as hashes, Scratch(None, np.uint32) as numbers:
        counts = tally.HashTally(hashes, numbers)
        for text, row in enumerate(values, -50):
            counts.add(scrambled(row), np.full(len(row), text))
        for row in values.tolist():
            assert counts.take(len(row)).tolist() == [min(holders[value], 255) for value in row]


def test_the_search_among_texts_does_not_import_numba():
    program = (
        "import sys; from tests.similarity.test_texts import *; "
        "assert copies([[prose(0, 50)], [prose(0, 51)]]) and 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])
