"""Builds tiny processors of several model families."""

import json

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


def mistral3(file):
    images = hf.PixtralImageProcessorPil(size={"longest_edge": 56}, patch_size=14)
    tokenizer = _tokenizer(file, ["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    return hf.PixtralProcessor(images, tokenizer, 14, 2, _LLAVA.replace("<image>", "[IMG]"))


def llama4(file):
    images = hf.Llama4ImageProcessor(size={"height": 56, "width": 56}, max_patches=4)
    names = ("image", "image_start", "image_end", "patch", "tile_x_separator", "tile_y_separator")
    tokenizer = _tokenizer(file, [f"<|{name}|>" for name in names])
    return hf.Llama4Processor(
        images, tokenizer, chat_template=_LLAVA.replace("<image>", "<|image|>")
    )


def save_onevision(folder, file):
    """Its class cannot be made without torchvision, so this writes its files."""
    tokenizer = _tokenizer(file, ["<image>", "<video>"])
    tokenizer.chat_template = _LLAVA
    tokenizer.save_pretrained(folder)
    images = {"image_processor_type": "LlavaOnevisionImageProcessor"}
    images |= {"size": {"height": 28, "width": 28}, "image_grid_pinpoints": [[28, 56], [56, 56]]}
    config = {"processor_class": "LlavaOnevisionProcessor", "num_image_tokens": 4}
    (folder / "processor_config.json").write_text(json.dumps(config | {"image_processor": images}))
    return tokenizer
