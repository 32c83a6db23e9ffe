"""Tools, preferences, labels and plain text, in each trainer's form."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchwright.kinds.conversations.records import Conversation, ToolCall, Turn
from batchwright.sources.tables import read_side_table
from tests.conversations.helpers import noise, record
from tests.conversations.reading import Reader, assistant, chat, samples_in, user

AREA = {"name": "area", "description": "Of a circle.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": AREA}]
CALLS = [{"name": "area", "arguments": {"unit": "m", "radius": radius}} for radius in (1, 2)]
ASKED, SAID = Turn("user", "Q?"), Turn("assistant", "A.", True)


@pytest.fixture
def read(tmp_path):
    noise(0).save(tmp_path / "a.png")
    return Reader(tmp_path)


def shared(role, value):
    return {"from": role, "value": value}


def parts(role, *pairs):
    return {"role": role, "content": [{"type": kind, "value": value} for kind, value in pairs]}


def openai_call(call, **more):
    function = call | {"arguments": json.dumps(call["arguments"])}
    return {"type": "function", "function": function, **more}


TOOL_FORMS = {
    "openai": chat(
        user(),
        assistant(None, tool_calls=[openai_call(call) for call in CALLS]),
        *({"role": "tool", "content": text} for text in "34"),
        assistant(),
        tools=TOOLS,
    ),
    "transformers": chat(
        user(),
        assistant("", tool_calls=[{"type": "function", "function": call} for call in CALLS]),
        *({"role": "tool", "name": "area", "content": number} for number in (3, 4)),
        assistant(),
        tools=[json.dumps(tool) for tool in TOOLS],
    ),
    "sharegpt": {
        "conversations": [
            shared("human", "Q?"),
            shared("function_call", json.dumps(CALLS)),
            shared("observation", "3\n</tool_response>\n<tool_response>\n4"),
            shared("gpt", "A."),
        ],
        "tools": json.dumps([AREA]),
    },
    "ms-swift": chat(
        user(),
        *({"role": "tool_call", "content": json.dumps(call)} for call in CALLS),
        *({"role": "tool_response", "content": text} for text in "34"),
        assistant(),
        tools=json.dumps(TOOLS),
    ),
    "llamafactory-v1": chat(
        parts("user", ("text", "Q?")),
        parts("assistant", *(("tool_call", json.dumps(call)) for call in CALLS)),
        *(parts("tool", ("text", text)) for text in "34"),
        parts("assistant", ("text", "A.")),
        tools=json.dumps(TOOLS),
    ),
    "anthropic": chat(
        user(),
        assistant([{"type": "tool_use", "name": "area", "input": c["arguments"]} for c in CALLS]),
        user([{"type": "tool_result", "content": text} for text in "34"]),
        assistant(),
        tools=[{"name": "area", "description": "Of a circle.", "input_schema": {"type": "object"}}],
    ),
}


@pytest.mark.parametrize("form", TOOL_FORMS)
def test_tools_are_the_same_in_every_form(read, form):
    found = read(TOOL_FORMS[form])
    calls = tuple(ToolCall(**call) for call in CALLS)
    results = [Turn("tool", text, tool_name="area") for text in "34"]
    assert found.turns == (ASKED, Turn("assistant", "", True, calls), *results, SAID)
    assert json.dumps(found.tools) == json.dumps(TOOLS)
    assert list(found.turns[1].calls[0].arguments) == ["unit", "radius"]


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        (
            [shared("function_call", f"<think>x</think>\n{json.dumps(CALLS[0])}")],
            "<think>x</think>\n",
        ),
        ([shared("function_call", f"So: <tool_call>{json.dumps(CALLS[0])}</tool_call>")], "So: "),
        ([assistant("So."), {"role": "tool_call", "content": CALLS[0]}], "So."),
        ([assistant("So.", function_call=openai_call(CALLS[0])["function"])], "So."),
    ],
)
def test_words_before_a_call_stay_in_its_turn(read, messages, text):
    _, turn = read(chat(user(), *messages, functions=[AREA])).turns
    assert (turn.text, turn.calls) == (text, (ToolCall(**CALLS[0]),))


def test_results_find_their_calls_by_id(read):
    calls = [openai_call(CALLS[0], id="a"), openai_call(CALLS[0] | {"name": "other"}, id="b")]
    results = [{"role": "tool", "tool_call_id": name, "content": {"é": 1}} for name in "ba"]
    row = chat(user(), assistant(None, tool_calls=calls), *results, tools=[AREA, {"name": "other"}])
    found = [(turn.tool_name, turn.call_id, turn.text) for turn in read(row).turns[2:]]
    assert found == [("other", "b", '{"é": 1}'), ("area", "a", '{"é": 1}')]


def calling(arguments="{}", name="area", *after):
    call = {"id": "a", "function": {"name": name, "arguments": arguments}}
    return chat(user(), assistant(None, tool_calls=[call]), *after, tools=TOOLS)


RESULT = {"role": "tool", "content": "3"}
IMAGE = {"type": "image", "image": "a.png"}


@pytest.mark.parametrize(
    ("row", "code", "said"),
    [
        (calling("{'radius': 1}"), "bad_tool", "not JSON"),
        (calling('{"radius": NaN}'), "bad_tool", "not JSON"),
        (calling("[1]"), "bad_tool", "not a JSON object"),
        (calling('{"a": "\\ud83d"}'), "bad_record", "Unicode"),
        (calling('{"a": ' + "[" * 99 + "]" * 99 + "}"), "too_large", "limits.nesting"),
        (chat(tools=["hammer"]), "bad_tool", "hammer"),
        (calling(name="volume"), "undeclared_tool", "'volume'"),
        (chat(user(), RESULT, assistant()), "result_without_call", "Turn 2"),
        (calling("{}", "area", RESULT, RESULT), "result_without_call", "Turn 4"),
        (calling("{}", "area", RESULT | {"tool_call_id": "b"}), "result_without_call", "'b'"),
        (chat(user(), assistant(" ")), "empty_answer", "Turn 2"),
        (chat(assistant(), user()), "turn_order", "swapped"),
        (chat(user(), assistant(), assistant()), "turn_order", "fixes.join_answers"),
        (chat(user(), user(), assistant()), "turn_order", "Turn 2"),
        (chat(user(), assistant("<bbox>")), "bad_box", "no `objects`"),
        (record("<image>Is <ref-object> here?", image="a.png"), "bad_box", "literal_tags"),
        (chat(user("What is <bbox> in VOC?"), assistant()), "literal_tag", "<bbox>"),
        (chat(label=0), "disliked_answer", "KTO"),
        (chat(meta={"a": 1}, output="B."), "unread_key", "`meta`, `output`"),
        (chat(user(name="Ada"), assistant()), "unread_key", "`name` in turn 1"),
        (chat(user([IMAGE | {"crop": 1}]), assistant()), "unread_key", "`crop` in a part of"),
        (chat(chat_template_kwargs={"enable_thinking": False}), "unsupported_content", "template_"),
        (chat(loss_mask=[0, 1]), "unsupported_content", "rename.keys.loss_mask"),
        (chat(user([{"type": "image", "index": 1}])), "unsupported_content", "index"),
        (chat(user([IMAGE | {"resized_width": 28}])), "bad_record", "Give both"),
        (chat(user([IMAGE | {"max_pixels": 0}])), "bad_record", "above 0"),
        (chat(user("<audio>a.wav</audio>"), assistant()), "unsupported_audio", "no audio"),
        ({"prompt": "Q?", "solution": "4"}, "bad_record", "Prompt-only data"),
        (
            {"prompt": "Q", "completions": ["a"], "labels": [True]},
            "unsupported_content",
            "stepwise",
        ),
        (
            {"question": "Q?", "answer": "A."},
            "bad_record",
            "{question: instruction, answer: output}",
        ),
        ({"text": "Plums."}, "unsupported_content", "Set `objective` to text"),
        ({"prompt": "Q", "completion": "A", "label": False}, "unsupported_content", "to unpaired"),
        ({"Messages": [user()], "messages": [assistant()]}, "bad_record", "both mean `messages`"),
    ],
)
def test_each_fault_has_its_finding_with_file_and_line(read, row, code, said):
    found = read.findings(row)
    assert list(found) == [code] and said in found[code]


def test_the_advice_on_keys_works(read):
    keys = {"question": "instruction", "answer": "output"}
    assert read({"question": "Q?", "answer": "A."}, rename={"keys": keys}).turns == (ASKED, SAID)
    row = {"prompt": [user()], "solution": "A."}
    assert read(row, rename={"keys": {"solution": "output"}}).turns == (ASKED, SAID)
    found = read.findings(chat(loss_mask=[1]), rename={"keys": {"loss_mask": "mask"}})
    assert list(found) == ["unread_key"]


def test_a_member_of_a_json_array_has_its_line(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([chat(), chat()], indent=1))
    origins = [sample.origin for sample in samples_in(tmp_path / "a.json")]
    assert origins == [("a.json", "record 1, line 2"), ("a.json", "record 2, line 14")]


HISTORY = [user("H?"), assistant("H.")]
PAIR_FORMS = {
    "trl": {"prompt": [*HISTORY, user()], "chosen": [assistant()], "rejected": [assistant("B.")]},
    "implicit prompt": {
        "chosen": [*HISTORY, user(), assistant()],
        "rejected": [*HISTORY, user(), assistant("B.")],
    },
    "ultrafeedback": {
        "prompt": "H?",
        "messages": [*HISTORY, user(), assistant()],
        "chosen": [*HISTORY, user(), assistant()],
        "rejected": [*HISTORY, user(), assistant("B.")],
    },
    "sharegpt": {
        "conversations": [shared("human", "H?"), shared("gpt", "H."), shared("human", "Q?")],
        "chosen": shared("gpt", "A."),
        "rejected": shared("gpt", "B."),
    },
    "alpaca": {"instruction": "Q?", "history": [["H?", "H."]], "chosen": "A.", "rejected": "B."},
    "llamafactory-v1": {
        "chosen_messages": [*HISTORY, user(), assistant()],
        "rejected_messages": [*HISTORY, user(), assistant("B.")],
    },
    "ms-swift": chat(*HISTORY, user(), assistant(), rejected_response="B."),
    "ms-swift list": chat(*HISTORY, user(), assistant(), rejected_response=[assistant("B.")]),
    "ms-swift whole": chat(
        *HISTORY, user(), assistant(), rejected_messages=[*HISTORY, user(), assistant("B.")]
    ),
    "openai": {
        "input": {"messages": [*HISTORY, user()]},
        "preferred_output": [assistant()],
        "non_preferred_output": [assistant("B.")],
    },
}


@pytest.mark.parametrize("form", PAIR_FORMS)
def test_a_pair_is_the_same_in_every_form(read, form):
    turns = (Turn("user", "H?"), Turn("assistant", "H."), ASKED, SAID)
    expected = Conversation(turns, prompt_turns=3, rejected=(Turn("assistant", "B.", True),))
    assert read(PAIR_FORMS[form], objective="preference") == expected
    assert list(read.findings(PAIR_FORMS[form])) == ["unsupported_content"]


def test_strings_are_plain_as_in_trl_and_share_its_implicit_prompt(read):
    row = {"chosen": "The sky is blue.", "rejected": "The sky is green."}
    found = read(row, objective="preference")
    assert [turn.text for turn in found.turns + found.rejected] == [
        "The sky is",
        " blue.",
        " green.",
    ]
    assert found.plain and read({"prompt": "Q?", "completion": "A."}).plain
    assert not read({"prompt": "Q?", "completion": "A."}, text_prompts="chat").plain
    assert not read({"prompt": "<image>", "completion": "A.", "images": ["a.png"]}).plain


@pytest.mark.parametrize(
    ("row", "code", "said"),
    [
        (chat(rejected_response="A."), "equal_answers", "the same"),
        ({"question": "Q", "chosen": "A b", "rejected": "A c"}, "bad_record", "keys.question"),
        (
            {"chosen": [user(), assistant()], "rejected": [user("R?"), assistant()]},
            "bad_record",
            "one prompt",
        ),
        (
            {"chosen": [user([IMAGE]), assistant()], "rejected": [user(), assistant()]},
            "unsupported_content",
            "different media",
        ),
        (chat(rejected_response="B.", rejected_images=["a.png"]), "unsupported_content", "images"),
        (chat(), "unsupported_content", "to sft"),
    ],
)
def test_a_faulty_pair_is_found(read, row, code, said):
    assert said in read.findings(row, objective="preference")[code]


@pytest.mark.parametrize("label", [True, False])
def test_a_label_falls_on_the_last_answer(read, label):
    rows = [
        chat(*HISTORY, user(), assistant(), label=label),
        chat(*HISTORY, user(), assistant(), kto_tag=str(label)),
        {"prompt": [*HISTORY, user()], "completion": [assistant()], "label": int(label)},
    ]
    turns = (Turn("user", "H?"), Turn("assistant", "H."), ASKED, SAID)
    for row in rows:
        found = read(row, objective="unpaired")
        assert found == Conversation(turns, prompt_turns=3, desirable=label)
    assert "true or false" in read.findings(chat(label=3), objective="unpaired")["bad_record"]


def test_only_a_completion_is_trained(read):
    found = read({"prompt": [*HISTORY, user()], "completion": [assistant()]})
    assert [turn.trained for turn in found.turns] == [False, False, False, True]
    assert found.objective == "sft" and not found.prompt_turns


def test_a_document_in_every_form(read, tmp_path):
    text = "<video> plays a clip."
    expected = Conversation((Turn("assistant", text, True, literal_tags=(0,)),), plain=True)
    for row in ({"text": text}, {"response": text}, chat(assistant(text))):
        assert read(row, objective="text") == expected
    (tmp_path / "a.txt").write_bytes(f"{text}\r\n\r\n{text}".encode("utf-8-sig"))
    samples = samples_in(tmp_path / "a.txt", objective="text")
    assert [Conversation.from_spec(sample.spec) for sample in samples] == [expected] * 2


def trained(conversation):
    return [piece.text for turn in conversation.turns for piece in turn.pieces() if piece.trained]


def test_loss_within_a_turn(read):
    def text(words, **more):
        return {"type": "text", "text": words, **more}

    ranges = [{"begin_offset": 2, "end_offset": 3, "train": True}]
    for answer in (
        assistant([text("8.", train=False), text("9.", train=True)]),
        assistant([text("8.", weight=0), text("9.")]),
        assistant([text("8."), text("9.", train=True)], train=False),
        assistant("8.9.", train_detail=ranges),
    ):
        assert trained(read(chat(user(), answer))) == ["9."]
    assert trained(read(chat(user(train=True), assistant()))) == ["Q?", "A."]
    joined = chat(user(), assistant("8.", loss=False), assistant("9."))
    assert trained(read(joined, fixes={"join_answers": True})) == ["9."]


def test_reasoning_in_a_message_of_its_own_joins_its_answer(read):
    found = read(chat(user(), assistant("<think>x</think>\n"), assistant()))
    assert trained(found) == ["<think>x</think>\nA."]


def test_an_image_in_every_place(read):
    for content in ("<img>a.png</img>", [{"type": "image", "source": {"url": "a.png"}}]):
        found = read(chat(user(content), assistant(9)))
        assert ([turn.text for turn in found.turns], found.images) == (["<image>", "9"], ["a.png"])
    for part in ({"base64": "AAAA"}, {"source": {"type": "base64", "data": "AAAA"}}):
        found = read(chat(user([{"type": "image", **part}]), assistant()))
        assert found.images == ["data:application/octet-stream;base64,AAAA"]


def test_a_mediums_options_win_over_the_records(read):
    first = {"type": "video", "video": "a.png", "fps": "2", "video_end": 9}
    row = chat(user([first, {"type": "video", "video": "a.png"}]), assistant(), video_end=4)
    assert read(row).video_options == [{"video_end": 9, "fps": 2}, {"video_end": 4}]
    marked = chat(user([{"type": "image", "max_pixels": 900}]), assistant(), images=["a.png"])
    assert read(marked).image_options == [{"max_pixels": 900}]


@pytest.mark.parametrize(
    ("question", "answer", "images", "placeholders"),
    [
        ("Shade?", "Grey.", 2, [2, 0]),
        ("What does <video> do?", "It plays <video>.", 0, [0, 0]),
        ("<image>To Markdown.", "![](<image>)", 1, [1, 0]),
        ("<image>\nIs <image> a tag here?", "No.", 1, [1, 0]),
        ("Show me.", "<image> This one.", 1, [0, 1]),
        ("<image>\nShade?", "Its image is lost.", 0, [1, 0]),
        ("Picture 1: <image> Shade?", "So is this one's.", 0, [1, 0]),
        ("<image>Shade?", "Which lacks one is unknown.", 2, [1, 0]),
    ],
)
def test_the_fixes_for_placeholders(read, question, answer, images, placeholders):
    fixes = {"missing_placeholders": True, "literal_tags": True}
    sample = read.sample(record(question, answer, images=["a.png"] * images), fixes=fixes)
    turns = Conversation.from_spec(sample.spec).turns
    assert [len(turn.placeholders()) for turn in turns] == placeholders
    assert turns[0].text.endswith(question) and turns[1].text == answer


def test_a_table_adds_no_null_arguments_to_a_call(tmp_path):
    calls = [{"function": {"name": "area", "arguments": {key: 1}}} for key in "ab"]
    rows = [chat(user(), assistant("", tool_calls=[call])) for call in calls]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    found = [Conversation.from_spec(one.spec) for one in samples_in(tmp_path / "a.parquet")]
    assert [one.turns[1].calls[0].arguments for one in found] == [{"a": 1}, {"b": 1}]


def test_messages_that_datasets_stored_as_json(read, tmp_path):
    datasets = pytest.importorskip("datasets")
    row = TOOL_FORMS["openai"]
    features = datasets.Features(dict.fromkeys(row, datasets.List(datasets.Json())))
    datasets.Dataset.from_list([row], features).to_parquet(tmp_path / "a.parquet")
    assert samples_in(tmp_path / "a.parquet")[0].spec == read.sample(row).spec


def test_a_pair_in_a_csv_may_hold_messages_or_json_answers(read, tmp_path):
    rows = [PAIR_FORMS["trl"], {"prompt": "Q?", "chosen": '{"a": 1}', "rejected": "[1]"}]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    found = [sample.spec for sample in samples_in(tmp_path / "a.csv", objective="preference")]
    assert found == [read.sample(row, objective="preference").spec for row in rows]


def test_columns_of_a_csv_are_typed_as_in_a_side_table(tmp_path):
    text = "id;instruction;output;score;kept;code\na;Q;1,5;1,5;true;7\nb;Q;NA;NA;False;x\n"
    (tmp_path / "a.csv").write_text(text)
    samples = samples_in(tmp_path / "a.csv")
    table = read_side_table(text.encode(), "a.csv", "id")
    for name in ("score", "kept", "code"):
        assert [sample.columns.get(name) for sample in samples] == list(table[name])
    assert samples[0].columns == {"score": 1.5, "kept": True, "code": "7"}
    assert [sample.spec["turns"][1][1] for sample in samples] == ["1,5", "NA"]


def test_the_names_in_a_neighbouring_dataset_info_are_read(read, tmp_path):
    def register(content):
        (tmp_path / "dataset_info.json").write_text(json.dumps(content))

    tags = {"role_tag": "who", "content_tag": "said", "user_tag": "me", "assistant_tag": "bot"}
    register({"a": {"file_name": "a.jsonl", "columns": {"messages": "talk"}, "tags": tags}})
    row = {"talk": [{"who": "me", "said": "Q?"}, {"who": "bot", "said": "A."}]}
    assert read(row).turns == (ASKED, SAID)
    register({"a": {"file_name": "a.jsonl", "columns": {"prompt": "query", "response": "best"}}})
    sample = read.sample({"query": "Q?", "best": "A.", "output": "B."})
    assert Conversation.from_spec(sample.spec).turns == (ASKED, SAID)
    assert sample.columns == {"output": "B."}
    register([{"dataset_path": "./a.jsonl", "columns": {"q": "query", "a": "response"}}])
    assert read({"q": "Q?", "a": "A."}).turns == (ASKED, SAID)


@pytest.mark.parametrize(
    ("answers", "objective"),
    [({"chosen": "It is 9.", "rejected": "It is 8."}, "preference"), ({"response": "9."}, "text")],
)
def test_a_prompt_under_an_unusual_key_does_not_become_a_column(read, answers, objective):
    row = {"ask": "What is 3+6?", **answers}
    assert "rename.keys.ask to instruction" in read.findings(row, objective=objective)["bad_record"]
    assert read(row, objective=objective, rename={"keys": {"ask": "unused_ask"}}).plain
    assert read({"source": "quiz-1", **answers}, objective=objective).plain
    objective = "sft" if objective == "text" else objective
    found = read(row, objective=objective, rename={"keys": {"ask": "instruction"}})
    assert found.turns[0].text == "What is 3+6?"


@pytest.mark.parametrize("key", ["fps", "nframes"])
def test_a_records_rate_or_count_of_frames_is_applied_only_when_told(read, key):
    row = chat(user("<video>Q?"), assistant(), video="a.png", **{key: 2})
    assert f"sample_{key}" in read.findings(row)["ambiguous_key"]
    assert "video_options" not in read.sample(row).spec
    assert read(row, rename={"keys": {key: f"sample_{key}"}}).video_options == [{key: 2}]
    assert not read(row, rename={"keys": {key: "mine"}}).video_options


@pytest.mark.parametrize(
    ("more", "mended"),
    [
        ({"video_start": "0:01", "video_end": 4}, {"video_start": 1}),
        ({"resized_height": 28}, {"resized_width": 56}),
    ],
)
def test_a_records_option_that_cannot_be_applied_is_read_as_in_the_release(read, more, mended):
    row = chat(user("<video>Q?"), assistant(), video="a.png", **more)
    assert list(read.findings(row)) == ["ambiguous_key"]
    assert read.sample(row).spec.keys() == {"turns", "videos"}
    assert read(row | mended).video_options == [more | mended]
    assert not read(row, rename={"keys": {key: f"unused_{key}" for key in more}}).video_options


def test_two_spellings_of_a_key_must_agree_only_if_it_is_read(read):
    assert read.sample(chat(text="a", Text="b")).columns == {"text": "a", "Text": "b"}
    assert "both mean" in read.findings({"text": "a", "Text": "b"}, objective="text")["bad_record"]
    assert (
        "both mean"
        in read.findings({"prompt": "a", "Prompt": "b", "completion": "c"})["bad_record"]
    )


def test_an_answer_may_spell_an_audio_element(read):
    assert list(read.findings(chat(user(), assistant("<audio>a.mp3</audio>")))) == ["literal_tag"]


@pytest.mark.parametrize(
    "more",
    [
        {"prompt": [user("Other?")]},
        {"completion": ["Other."]},
        {"completions": ["Other."], "labels": ["draft"]},
        {"total_pixels": 900, "loss_scale": 1},
        {"instruction": "What is <img>...</img>?"},
        {"instruction": "Is <img> src=/a.png </img> valid?"},
    ],
)
def test_a_stray_key_or_tag_leaves_the_question_and_its_answer(read, more):
    row = {"instruction": "Q?", "output": "A."} | more
    assert read.sample(row).spec == {"turns": [["human", row["instruction"]], ["gpt", "A."]]}
