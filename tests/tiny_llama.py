"""A language model with random weights, which llama-server loads in a moment."""

import string

import gguf
import numpy as np

WIDTH = 64


def write_model(path):
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    words = ["\u2581", *string.ascii_lowercase]
    tokens = ["<unk>", "<s>", "</s>", *bytes_, *words]
    kinds = gguf.TokenType
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(
        [kinds.UNKNOWN] + [kinds.CONTROL] * 2 + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(words)
    )
    rng = np.random.default_rng(0)
    # Every embedding is positive, and so are only the words' outputs, so it writes no broken UTF-8.
    output = np.full((len(tokens), WIDTH), -1, np.float32)
    output[-len(words) :] = 1
    writer.add_tensor("output.weight", output)
    writer.add_tensor("token_embd.weight", rng.uniform(1, 2, output.shape).astype(np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        weights = rng.normal(0, 0.01, (WIDTH, WIDTH)).astype(np.float32)
        writer.add_tensor(f"blk.0.{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
