"""Tiny checkpoints that take images, pictures for them, and what `transformers` makes of both. Slow to import."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from families.recurrent import QWEN, QWEN_EXPERTS, qwen_values
from harness.families import COMMON, Config, Family, make_model
from harness.server import Body, Server
from make_tiny_checkpoint import write_tokenizer

torch.set_num_threads(1)

CHAT = "/v1/chat/completions"
# The tiny tokenizer's own ids lie below the first of these.
IMAGE, START, END = 500, 501, 502
TEXT = COMMON | {"vocab_size": 544, "intermediate_size": 80, "num_hidden_layers": 4}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
# A patch of 6 by 6 pixels and a head of 24 elements fill no vector.
SIGLIP = {"hidden_size": 48, "intermediate_size": 52, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 6}
QWEN_TOWER = {"hidden_size": 48, "intermediate_size": 52, "depth": 3, "num_heads": 2, "patch_size": 4}
QWEN_TOWER |= {"num_position_embeddings": 25, "out_hidden_size": COMMON["hidden_size"]}
QWEN_TOKENS = {"image_token_id": IMAGE, "vision_start_token_id": START, "vision_end_token_id": END}
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}
QWEN_PROCESSOR = COLOURS | {"patch_size": 4, "size": {"shortest_edge": 1024, "longest_edge": 4096}}


def template(markup: str) -> str:
    """Like the published ones, it passes over the images of a system message."""
    return (
        "{% for message in messages %}<|im_start|>{{ message.role }}\n"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        "{% if part.type == 'text' %}{{ part.text }}"
        "{% elif part.type == 'image' and message.role != 'system' %}" + markup + "{% endif %}"
        "{% endfor %}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
    )


@dataclass(frozen=True)
class Kind:
    config: Config
    model_class: str
    tokens: list[str]  # from IMAGE on
    markup: str
    processor: str  # the class of the image processor
    processor_settings: Config


def qwen(kind: str, model_class: str, text: Config, deep_layers: list[int] | None = None) -> Kind:
    tokens = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"]
    # The sections leave some pairs of each axis to the time, and the base lets those turn.
    rope = {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [9, 4, 3], "mrope_interleaved": True}
    rope |= {} if deep_layers else {"partial_rotary_factor": 0.5, "mrope_section": [5, 2, 1]}
    tower = QWEN_TOWER | ({"deepstack_visual_indexes": deep_layers} if deep_layers else {})
    config = {"model_type": kind, "text_config": TEXT | text | {"rope_parameters": rope}, "vision_config": tower}
    markup = tokens[1] + tokens[0] + tokens[2]
    return Kind(config | QWEN_TOKENS, model_class, tokens, markup, "Qwen2VL", QWEN_PROCESSOR)


def smolvlm(kind: str, model_class: str) -> Kind:
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
    config = {"model_type": kind, "text_config": TEXT | {"model_type": "llama", "pad_token_id": None}}
    config |= {"vision_config": SIGLIP | {"image_size": 48}, "image_token_id": IMAGE, "scale_factor": 2}
    tokens = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *tiles]
    sizes = {"size": {"longest_edge": 120}, "max_image_size": {"longest_edge": 48}}
    return Kind(config, model_class, tokens, "<image>", model_class, COLOURS | sizes)


EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
KINDS = {
    "smolvlm": smolvlm("idefics3", "Idefics3"),
    "smolvlm2": smolvlm("smolvlm", "SmolVLM"),
    # The window is shorter than an image's 36 tokens.
    "gemma3": Kind(
        {"model_type": "gemma3", "text_config": TEXT | {"sliding_window": 21, "sliding_window_pattern": 2}}
        | {"vision_config": SIGLIP | {"image_size": 72, "vision_use_head": False}, "mm_tokens_per_image": 36}
        | {"image_token_index": IMAGE, "boi_token_index": START, "eoi_token_index": END},
        "Gemma3",
        ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        "<start_of_image>",
        "Gemma3",
        COLOURS | {"size": {"height": 72, "width": 72}},
    ),
    "qwen3_vl": qwen("qwen3_vl", "Qwen3VL", {}, [0, 1]),
    "qwen3_vl_moe": qwen("qwen3_vl_moe", "Qwen3VLMoe", EXPERTS, [2]),
    "qwen3_5": qwen("qwen3_5", "Qwen3_5", QWEN),
    "qwen3_5_moe": qwen("qwen3_5_moe", "Qwen3_5Moe", QWEN | QWEN_EXPERTS),
}


def _values(kind: str, name: str, noise: Any) -> Any:
    if noise.dim() > 3:
        return noise / noise[0].numel() ** 0.5
    if "position_embedding" in name or "pos_embed" in name:
        return noise / 2
    if kind == "gemma3" and name.endswith("norm.weight") and "vision_tower" not in name:
        return noise / 4
    return qwen_values(name, noise) if kind.startswith("qwen3_5") and "visual" not in name else None


@dataclass
class Checkpoint:
    folder: Path
    model: Any
    processor: Any  # takes text and images, and gives the model's inputs
    template: str


def _qwen_processor(tokenizer: Any, images_of: Any) -> Any:
    """transformers' own cannot be made without torchvision, for the sake of videos."""

    def process(text: str, images: list[Any], **options: Any) -> Any:
        inputs = images_of(images, **options)
        pieces = text.split("<|image_pad|>")
        counts = [*(inputs["image_grid_thw"].prod(-1) // 4).tolist(), 0]
        text = "".join(piece + "<|image_pad|>" * count for piece, count in zip(pieces, counts, strict=True))
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        return {**inputs, "input_ids": ids, "mm_token_type_ids": (ids == IMAGE).long()}

    return process


def make_vision_checkpoint(name: str, folder: Path) -> Checkpoint:
    kind = KINDS[name]
    family = Family(
        name,
        json.loads(json.dumps(kind.config)),
        lambda config, tensors: (config, tensors),
        lambda tensor, noise: _values(name, tensor, noise),
        f"{kind.model_class}ForConditionalGeneration",
    )
    model = make_model(family)
    model.save_pretrained(folder)
    write_tokenizer(folder, "save_pretrained")
    (folder / "chat_template.jinja").write_text(template(kind.markup))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokenizer.add_tokens([f"<|unused_{index}|>" for index in range(len(tokenizer), IMAGE)], special_tokens=True)
    tokenizer.add_tokens(kind.tokens, special_tokens=True)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    images_of = getattr(transformers, f"{kind.processor}ImageProcessorPil")(**kind.processor_settings)
    images_of.save_pretrained(folder)
    if kind.processor == "Qwen2VL":
        processor = _qwen_processor(tokenizer, images_of)
    elif kind.processor == "Gemma3":
        names = dict(zip(("image_token", "boi_token", "eoi_token"), kind.tokens, strict=True))
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(folder / "tokenizer.json"), extra_special_tokens=names
        )
        processor = transformers.Gemma3Processor(images_of, tokenizer, image_seq_length=36)
    else:
        same_images = transformers.Idefics3ImageProcessorPil(**kind.processor_settings)
        processor = transformers.Idefics3Processor(same_images, tokenizer, image_seq_len=16)
    return Checkpoint(folder, model, processor, template(kind.markup))


def picture(width: int, height: int, seed: int = 0, mode: str = "RGB") -> Image.Image:
    """Patches of colour under noise, so that both a wrong place and a wrong filter show."""
    rng = np.random.default_rng([width, height, seed])
    coarse = Image.fromarray(rng.integers(0, 256, (4, 5, 4), dtype=np.uint8)).split()
    planes = np.stack([np.asarray(plane.resize((width, height))) for plane in coarse], -1)
    rgba = Image.fromarray(np.clip(planes + rng.normal(0, 30, planes.shape), 0, 255).astype(np.uint8))
    return rgba.convert(mode) if "A" in mode else rgba.convert("RGB").convert(mode)


def file_of(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def opened(file: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file)))


def data_url(file: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def by_url(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


type Part = str | bytes | dict[str, Any]


def content(*parts: Part) -> list[dict[str, Any]]:
    """A string is text, and bytes are an image's file."""
    texts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return [by_url(data_url(part)) if isinstance(part, bytes) else part for part in texts]


def asking(*parts: Part, **fields: Any) -> dict[str, Any]:
    """A chat's body, whose reply shows every bit."""
    sampling = {"max_tokens": 6, "temperature": 1, "seed": 1, "ignore_eos": True, "logit_bias": {str(IMAGE): -100}}
    shown = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True}
    return {"messages": [{"role": "user", "content": content(*parts)}], **sampling, **shown, **fields}


def bits(reply: Body) -> list[Any]:
    return [(choice["token_ids"], choice["logprobs"]) for choice in reply["choices"]]


def encodings(server: Server) -> int:
    """How many tiles a server with VLLM_LOGGING_LEVEL=DEBUG has put through its tower."""
    return server.log.count("Encoded ")


def served_logprobs(server: Server, parts: Sequence[Part], **fields: Any) -> tuple[list[int], list[int], Any]:
    """The prompt's ids, the reply's, and the logprobs of all but the first."""
    reply = server.post_ok(CHAT, asking(*parts, prompt_logprobs=0, **fields))
    prompt, choice = reply["prompt_token_ids"], reply["choices"][0]
    scored = zip(prompt[1:], reply["prompt_logprobs"][1:], strict=True)
    logprobs = [scores[str(token)]["logprob"] for token, scores in scored]
    return prompt, choice["token_ids"], torch.tensor(logprobs + [it["logprob"] for it in choice["logprobs"]["content"]])


def reference_logprobs(
    checkpoint: Checkpoint, parts: Sequence[Part], prompt: list[int], reply: list[int], **options: Any
) -> Any:
    """It checks that the processor makes the same prompt. `options` are the processor's."""
    from transformers.utils.chat_template_utils import render_jinja_template

    items = [{"type": "image"} if isinstance(part, bytes) else {"type": "text", "text": part} for part in parts]
    chat = [[{"role": "user", "content": items}]]
    text = render_jinja_template(chat, chat_template=checkpoint.template, add_generation_prompt=True)[0][0]
    images = [opened(part) for part in parts if isinstance(part, bytes)]
    inputs = dict(checkpoint.processor(text=text, images=images, return_tensors="pt", **options))
    assert inputs["input_ids"][0].tolist() == prompt
    inputs.pop("attention_mask", None)
    ids = inputs["input_ids"] = torch.tensor([prompt + reply])
    for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(reply)))
    with torch.no_grad():
        logits = checkpoint.model(**inputs, use_cache=False).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def error_against_transformers(server: Server, checkpoint: Checkpoint, parts: Sequence[Part], **options: Any) -> float:
    """The mean error of the logprobs."""
    prompt, reply, ours = served_logprobs(server, parts, **({"mm_processor_kwargs": options} if options else {}))
    error = float((ours - reference_logprobs(checkpoint, parts, prompt, reply, **options)).abs().mean())
    print(f"{len(prompt)} tokens, mean error {error:.1e}")
    return error


# Qwen shrinks the first picture and enlarges the second. Text follows each, and is longer than a page.
PARTS: list[Part] = [
    "Look at this: ",
    file_of(picture(150, 67), "JPEG"),
    " and at this one.\n",
    file_of(picture(13, 30)),
    "The first runner starts from the blocks, and the last one crosses the line. What matters most is the handover?",
]
