"""python benchmarks/smol.py FOLDER: writes smol-q8.gguf and smol-q4.gguf, from SmolLM2-135M-Instruct on the hub.

It downloads 270 MB, and needs `llama-quantize` on the PATH.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetched(name: str) -> Path:
    return Path(hf_hub_download(REPOSITORY, name))


def weights(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """The bfloat16 tensors of a .safetensors file, as float32."""
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int(content[:8].view("<u8")[0])
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if name != "__metadata__":
            low, high = entry["data_offsets"]
            halves = content[start + low : start + high].view("<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def convert(path: Path) -> None:
    config, tokenizer = (json.loads(fetched(name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    head_width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get))
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in weights(fetched("model.safetensors")):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs of a head's values, and the original rotates its two halves.
            values = values.reshape(-1, 2, head_width // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), values.astype(np.float16) if values.ndim > 1 else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    convert(unquantised := folder / "smol-f16.gguf")
    for name, kind in (("smol-q8.gguf", "Q8_0"), ("smol-q4.gguf", "Q4_0")):
        subprocess.run(["llama-quantize", unquantised, folder / name, kind, "1"], check=True, capture_output=True)
    unquantised.unlink()
