"""Write the smallest llama model worth serving: random weights and a vocabulary of single bytes.

GGUF version 3 is a table of typed settings, a table of tensors, then the tensors' aligned data.
"""

import array
import math
import random
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

EMBEDDING = 128
HIDDEN = 192
BLOCKS = 2
HEADS = 4
ALIGNMENT = 32

UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9
TENSOR_F32 = 0
TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_BYTE = 2, 3, 6
VOCABULARY = {
    "<unk>": TOKEN_UNKNOWN,
    "<s>": TOKEN_CONTROL,
    "</s>": TOKEN_CONTROL,
    **{f"<0x{byte:02X}>": TOKEN_BYTE for byte in range(256)},
}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def scalar(kind: int, value: object) -> bytes:
    if kind == STRING:
        return text(str(value))
    return struct.pack({UINT32: "<I", INT32: "<i", FLOAT32: "<f"}[kind], value)


def setting(key: str, kind: int, value: object) -> bytes:
    if isinstance(value, list):
        items = b"".join(scalar(kind, item) for item in value)
        return text(key) + struct.pack("<IIQ", ARRAY, kind, len(value)) + items
    return text(key) + struct.pack("<I", kind) + scalar(kind, value)


def settings() -> list[bytes]:
    return [
        setting("general.architecture", STRING, "llama"),
        setting("llama.attention.head_count", UINT32, HEADS),
        setting("llama.attention.layer_norm_rms_epsilon", FLOAT32, 1e-5),
        setting("llama.block_count", UINT32, BLOCKS),
        setting("llama.context_length", UINT32, 1024),
        setting("llama.embedding_length", UINT32, EMBEDDING),
        setting("llama.feed_forward_length", UINT32, HIDDEN),
        setting("tokenizer.ggml.model", STRING, "llama"),
        setting("tokenizer.ggml.scores", FLOAT32, [0.0] * len(VOCABULARY)),
        setting("tokenizer.ggml.token_type", INT32, list(VOCABULARY.values())),
        setting("tokenizer.ggml.tokens", STRING, list(VOCABULARY)),
    ]


def tensors() -> Iterator[tuple[str, Sequence[int]]]:
    """Names and dimensions. GGUF lists the input dimension first."""
    yield "token_embd", (EMBEDDING, len(VOCABULARY))
    for block in range(BLOCKS):
        for part in ("attn", "ffn"):
            yield f"blk.{block}.{part}_norm", (EMBEDDING,)
        for part in ("q", "k", "v", "output"):
            yield f"blk.{block}.attn_{part}", (EMBEDDING, EMBEDDING)
        for part in ("gate", "up"):
            yield f"blk.{block}.ffn_{part}", (EMBEDDING, HIDDEN)
        yield f"blk.{block}.ffn_down", (HIDDEN, EMBEDDING)
    yield "output_norm", (EMBEDDING,)
    yield "output", (EMBEDDING, len(VOCABULARY))


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def write(path: Path) -> None:
    generator = random.Random(0)
    index, data = [], b""
    for name, shape in tensors():
        layout = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, TENSOR_F32, len(data))
        index.append(text(f"{name}.weight") + layout)
        weights = (generator.uniform(-0.05, 0.05) for _ in range(math.prod(shape)))
        data += padded(array.array("f", weights).tobytes())
    table = settings()
    header = b"GGUF" + struct.pack("<IQQ", 3, len(index), len(table))
    path.write_bytes(padded(header + b"".join(table + index)) + data)
