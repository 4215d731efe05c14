"""Downloads the model and writes it as 8-bit GGUF, without torch. Usage: convert.py FILE"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]


def add_shape(out: gguf.GGUFWriter, config: dict) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(out: gguf.GGUFWriter, config: dict, tokenizer: dict) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    out.add_token_merges(tokenizer["model"]["merges"])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def add_weights(out: gguf.GGUFWriter, config: dict, file: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for source, tensor in safetensors.deserialize(file.read_bytes()):
        assert tensor["dtype"] == "BF16", f"{source} is {tensor['dtype']}"
        # A bfloat16 is the upper half of a float32.
        bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
        values = bits.view(np.float32).reshape(tensor["shape"])
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            # The model rotates row i of a head with row i + half; llama.cpp rotates neighbours.
            rows = np.arange(len(values)).reshape(-1, 2, half)
            values = values[rows.transpose(0, 2, 1).ravel()]
        kind = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 else "F32"]
        name = names.get_name(source, try_suffixes=[".weight"])
        out.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)


def convert(target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(snapshot_download(MODEL, allow_patterns=FILES, local_dir=scratch))
        config = json.loads((folder / "config.json").read_bytes())
        out = gguf.GGUFWriter(folder / target.name, "llama")
        add_shape(out, config)
        add_tokenizer(out, config, json.loads((folder / "tokenizer.json").read_bytes()))
        add_weights(out, config, folder / "model.safetensors")
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
        (folder / target.name).replace(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
