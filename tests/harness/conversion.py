"""Runs llama.cpp's converter on the jobs that come on stdin. harness/llama_cpp.py starts it.

A job has a `folder`, and gets model.gguf there, or else error.txt. With a `case`, its tiny checkpoint is made first.
"""

import copy
import dataclasses
import json
import logging
import os
import shutil
import sys
import traceback
from pathlib import Path

import convert_hf_to_gguf as converter
import torch
import transformers
from safetensors.torch import load_file, save_file

from harness.families import COMMON, family_named, make_model, publish
from harness.gguf_cases import CASES

TOKENS = ["<s>", "<pad>", "</s>", "a", "b", "ab", *(f"t{index}" for index in range(6, COMMON["vocab_size"]))]


def give_fp4_experts(path):
    """The converter takes DeepSeek-V4's in no other form."""
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for name in [name for name in tensors if ".experts." in name]:
        rows, columns = tensors[name].shape
        tensors[name] = torch.randint(-128, 128, (rows, columns // 2), dtype=torch.int8)
        scales = torch.randint(122, 124, (rows, columns // 32), dtype=torch.uint8)
        tensors[name.replace(".weight", ".scale")] = scales.view(torch.float8_e8m0fnu)
    save_file(tensors, path)


def make_checkpoint(case, folder):
    family = family_named(case.family)
    config = copy.deepcopy(family.config)
    config.get("text_config", config).update(copy.deepcopy(case.settings))
    family = dataclasses.replace(family, config=config)
    saved = folder.with_name(f"{folder.name}-saved")
    make_model(family).save_pretrained(saved)
    if case.published:
        publish(family, saved, folder)
    else:
        shutil.copytree(saved, folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    for key, value in case.stated.items():
        text[key] = value
        if value is None:
            del text[key]
    if config.get("expert_dtype") == "fp4":
        give_fp4_experts(folder / "model.safetensors")
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (folder / "config.json").write_text(json.dumps(config))
    # Gemma's converter counts the tokens.
    vocabulary = {"model": {"vocab": dict.fromkeys(TOKENS, 0)}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))


def use_made_up_tokens():
    """The converter takes only the tokenizers that it knows."""
    text_model = sys.modules[converter.ModelBase.__module__].TextModel
    prepare_metadata = text_model.prepare_metadata

    def with_tokens(model, vocab_only):
        def set_vocab():
            writer = model.gguf_writer
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre("gpt-2")
            writer.add_token_list(TOKENS)
            writer.add_token_merges(["a b"])
            writer.add_bos_token_id(0)
            writer.add_eos_token_id(2)

        model.set_vocab = set_vocab
        prepare_metadata(model, vocab_only)

    text_model.prepare_metadata = with_tokens


def convert(folder, flags, case):
    """In a child, since the converter keeps state in its classes."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if case:
            use_made_up_tokens()
        if case and case.verbatim:
            transformers.AutoConfig.from_pretrained = None
        sys.argv = ["convert", str(folder), "--outfile", str(folder / "model.gguf"), "--model-name", "test", *flags]
        converter.main()
    except BaseException:
        (folder / "error.txt").write_text(traceback.format_exc())
    finally:
        os._exit(0)


def main():
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    for job in json.load(sys.stdin):
        folder = Path(job["folder"])
        if "case" in job:
            try:
                make_checkpoint(CASES[job["case"]], folder)
            except Exception:
                folder.mkdir(exist_ok=True)
                (folder / "error.txt").write_text(traceback.format_exc())
                continue
        convert(folder, job["flags"], CASES.get(job.get("case")))
