"""Usage: to_gguf.py FOLDER TITLE

Converts SmolLM2 or SmolVLM (the Llama architecture, in BF16 safetensors) to an 8-bit `model.gguf`
in the same folder, and SmolVLM's image encoder to `projector.gguf`. llama.cpp's own converter would
bring in PyTorch for this.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
Tensor = NDArray[np.float32]
Tensors = dict[str, Tensor]

VISION_PREFIXES = ("model.vision_model.", "model.connector.")
POSITIONS = "model.vision_model.embeddings.position_embedding.weight"


def write_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_vocab_size(config["vocab_size"])


def write_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids |= special
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = memoryview(file.read())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"error: {name} is {entry['dtype']}, and only BF16 is read")
        start, end = entry["data_offsets"]
        # BF16 is the upper half of a 32-bit float.
        bits = np.frombuffer(data[start:end], "<u2").astype("<u4") << 16
        yield name, bits.view("<f4").reshape(entry["shape"])


def interleave_rotary_halves(tensor: Tensor, heads: int) -> Tensor:
    """Hugging Face keeps each head's rotary pairs in two halves; ggml keeps them side by side."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def write_weights(writer: gguf.GGUFWriter, names: gguf.TensorNameMap, tensors: Tensors) -> None:
    """Ends the file."""
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for name, tensor in tensors.items():
        ggml_name = names.get_name(name, try_suffixes=[".weight", ".bias"])
        if ggml_name is None:
            sys.exit(f"error: {name} is not a tensor of the {writer.arch} architecture")
        is_matrix = tensor.ndim == 2 and name != POSITIONS
        kind = gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32
        writer.add_tensor(ggml_name, gguf.quantize(tensor, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_language_model(folder: Path, title: str, config: Config, tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_name(title)
    write_shape(writer, config)
    write_vocabulary(writer, folder)

    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors.items():
        if heads := rotary.get(name.split(".")[-2]):
            tensors[name] = interleave_rotary_halves(tensor, heads)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    write_weights(writer, names, tensors)


def write_projector(folder: Path, config: Config, tensors: Tensors) -> None:
    """Its tiles are half as wide as SmolVLM's own, and an image is scaled to one, to save CPU."""
    vision = config["vision_config"]
    patches, tile = vision["image_size"] // vision["patch_size"], vision["image_size"] // 2
    grid = tensors[POSITIONS].reshape(patches, patches, -1)
    tensors[POSITIONS] = grid[::2, ::2].reshape(-1, vision["hidden_size"])

    writer = gguf.GGUFWriter(folder / "projector.gguf", "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_size(tile)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_preproc_image_size(tile)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    write_weights(writer, names, tensors)


def convert(folder: Path, title: str) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    tensors = dict(read_tensors(folder / "model.safetensors"))
    if "vision_config" in config:
        vision = [name for name in tensors if name.startswith(VISION_PREFIXES)]
        write_projector(folder, config, {name: tensors.pop(name) for name in vision})
        config = config["text_config"]
        tensors = {name.replace(".text_model", ""): tensor for name, tensor in tensors.items()}
    write_language_model(folder, title, config, tensors)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2])
