"""Writes a tiny language model with random weights as a GGUF file, and text to go with it."""

import argparse
from dataclasses import dataclass, fields
from pathlib import Path

import gguf
import numpy as np

LETTERS = "etaoinshrdlu"
# The spread of the logits. The likeliest token then has about a quarter of the probability.
LOGIT_DEVIATION = 3.0


@dataclass(frozen=True)
class TinyModel:
    architecture: str = "llama"  # Or qwen2, with biases, or qwen3, with norms of queries and keys.
    type: str = "F16"  # Of the matrices.
    tied: bool = True
    width: int = 256
    feed_forward: int = 96  # The rows of ffn_down, which then take no K-quant.
    heads: int = 4
    key_heads: int = 2
    head_size: int = 64
    blocks: int = 2
    add_bos: bool = False
    seed: int = 0

    def write(self, path: Path) -> Path:
        writer = gguf.GGUFWriter(path, self.architecture)
        self._add_metadata(writer)
        vocabulary = _add_tokenizer(writer, self.add_bos)
        matrix_type = gguf.GGMLQuantizationType[self.type]
        for name, values in self._tensors(vocabulary).items():
            stored = matrix_type if values.ndim == 2 else gguf.GGMLQuantizationType.F32
            data = gguf.quantize(values.astype(np.float32), stored)
            writer.add_tensor(name, data, raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def _add_metadata(self, writer: gguf.GGUFWriter) -> None:
        writer.add_name("tiny")
        writer.add_file_type({"F32": 0, "BF16": 32}.get(self.type, 1))
        writer.add_block_count(self.blocks)
        writer.add_context_length(1024)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.feed_forward)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.key_heads)
        if self.head_size * self.heads != self.width:
            writer.add_key_length(self.head_size)
            writer.add_value_length(self.head_size)
        writer.add_rope_freq_base(5000.0)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_array("tiny.notes", ["kept", "as they are: é"])

    def _tensors(self, vocabulary: int) -> dict[str, np.ndarray]:
        random = np.random.default_rng(self.seed)

        def matrix(rows: int, columns: int, gain: float = 1.0) -> np.ndarray:
            # Columns of unlike sizes, as in a trained model, make the types differ.
            sizes = np.exp(0.3 * random.normal(size=columns))
            return gain * sizes * random.normal(size=(rows, columns)) / np.sqrt(columns)

        def norm(size: int) -> np.ndarray:
            return np.exp(0.2 * random.normal(size=size))

        width, inner = self.width, self.feed_forward
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        tensors = {"token_embd.weight": matrix(vocabulary, width, LOGIT_DEVIATION)}
        for b in range(self.blocks):
            block = {
                "attn_norm.weight": norm(width),
                "attn_q.weight": matrix(queries, width),
                "attn_k.weight": matrix(keys, width),
                "attn_v.weight": matrix(keys, width),
                "attn_output.weight": matrix(width, queries),
                "ffn_norm.weight": norm(width),
                "ffn_gate.weight": matrix(inner, width),
                "ffn_up.weight": matrix(inner, width),
                "ffn_down.weight": matrix(width, inner),
            }
            if self.architecture == "qwen2":
                for name, size in (("q", queries), ("k", keys), ("v", keys)):
                    block[f"attn_{name}.bias"] = 0.3 * random.normal(size=size)
            if self.architecture == "qwen3":
                block["attn_q_norm.weight"] = norm(self.head_size)
                block["attn_k_norm.weight"] = norm(self.head_size)
            tensors |= {f"blk.{b}.{name}": values for name, values in block.items()}
        tensors["output_norm.weight"] = norm(width)
        if not self.tied:
            tensors["output.weight"] = matrix(vocabulary, width, LOGIT_DEVIATION)
        return tensors


def _byte_tokens() -> list[str]:
    """Byte-level BPE spells a printable byte as itself, and the others from U+0100 on."""
    unprintable = [b for b in range(256) if b <= 32 or 127 <= b <= 160 or b == 173]
    return [chr(256 + unprintable.index(b) if b in unprintable else b) for b in range(256)]


def _add_tokenizer(writer: gguf.GGUFWriter, add_bos: bool) -> int:
    """A byte's id is its value. Returns the size of the vocabulary."""
    tokens = _byte_tokens()
    space = tokens[ord(" ")]
    merges = [(first, second) for first in space + LETTERS[:4] for second in LETTERS]
    tokens += [first + second for first, second in merges]
    types = [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * 2
    tokens += ["<|start|>", "<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(len(tokens) - 2)
    writer.add_eos_token_id(len(tokens) - 1)
    writer.add_add_bos_token(add_bos)
    return len(tokens)


def text(words: int, seed: int = 0) -> str:
    """Lines of made-up words, of about four tokens each."""
    random = np.random.default_rng(seed)
    letters = list(LETTERS + "cmfwypvbgk")
    made = ["".join(random.choice(letters, random.integers(2, 8))) for _ in range(words)]
    return "".join(" ".join(made[i : i + 12]).capitalize() + ".\n" for i in range(0, words, 12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--text", type=Path, help="also write some text here")
    parser.add_argument("--words", type=int, default=4000)
    for field in fields(TinyModel):
        flag = "--" + field.name.replace("_", "-")
        if field.type is bool:
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, default=field.default)
        else:
            parser.add_argument(flag, type=field.type, default=field.default)
    arguments = parser.parse_args()
    settings = {field.name: getattr(arguments, field.name) for field in fields(TinyModel)}
    TinyModel(**settings).write(arguments.model)
    if arguments.text:
        arguments.text.write_text(text(arguments.words, arguments.seed))


if __name__ == "__main__":
    main()
