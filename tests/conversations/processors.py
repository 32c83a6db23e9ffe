"""Builds tiny processors of three model families."""

import transformers as hf

_PARTS = (
    "{% for part in message['content'] %}{% if part['type'] == 'image' %}IMAGE"
    "{% else %}{{ part['text'] | trim }}{% endif %}{% endfor %}"
)
_LLAVA = (
    "{% for message in messages %}{{ message['role'].upper() }}: "
    + _PARTS.replace("IMAGE", "<image>")
    + "{{ '</s>' if message['role'] == 'assistant' else ' ' }}{% endfor %}"
)
_GEMMA = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message['role'] == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "<start_of_turn>{{ 'model' if message['role'] == 'assistant' else 'user' }}\n"
    + _PARTS.replace("IMAGE", "<start_of_image>")
    + "<end_of_turn>\n{% endfor %}"
)


def _tokenizer(file, added=(), **extra):
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_file=str(file),
        **{"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"},
        add_bos_token=True,
        extra_special_tokens=extra,
    )
    tokenizer.add_tokens(list(added), special_tokens=True)
    return tokenizer


def llava(file):
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 28}, crop_size=28)
    tokenizer = _tokenizer(file, image_token="<image>")
    return hf.LlavaProcessor(images, tokenizer, patch_size=14, chat_template=_LLAVA)


def llava_next(file):
    images = hf.LlavaNextImageProcessorPil(
        size={"shortest_edge": 28}, crop_size=28, image_grid_pinpoints=[[28, 56], [56, 56]]
    )
    tokenizer = _tokenizer(file, image_token="<image>")
    return hf.LlavaNextProcessor(images, tokenizer, patch_size=14, chat_template=_LLAVA)


def gemma3(file):
    tokenizer = _tokenizer(
        file,
        ["<start_of_turn>", "<end_of_turn>"],
        **{"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
        image_token="<image_soft_token>",
    )
    images = hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    return hf.Gemma3Processor(images, tokenizer, chat_template=_GEMMA, image_seq_length=4)
