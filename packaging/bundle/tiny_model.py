"""A model that says "Paris" to every question, so that a build can be tested without a download.

Its one layer is all zeros, so each next token depends only on the last. The engine must still compute it.
"""

from pathlib import Path

import numpy
from gguf import GGUFWriter, TokenType

_WIDTH = 32
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "Paris"]
_KINDS = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, *[TokenType.BYTE] * 256, TokenType.NORMAL]
_END, _PARIS = _TOKENS.index("</s>"), _TOKENS.index("Paris")


def write(path: Path) -> Path:
    writer = GGUFWriter(path, "llama")
    writer.add_name("Tiny")
    writer.add_block_count(1)
    writer.add_context_length(8192)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_types(_KINDS)
    writer.add_eos_token_id(_END)

    embedding, output = numpy.zeros((2, len(_TOKENS), _WIDTH), numpy.float32)
    embedding[:, 0], output[_PARIS, 0] = 1, 10  # any token is followed by Paris
    embedding[_PARIS, :2], output[_END, 1] = (0, 1), 10  # and Paris by the end
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", numpy.ones(_WIDTH, numpy.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", numpy.zeros((_WIDTH, _WIDTH), numpy.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
