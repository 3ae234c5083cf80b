"""Converts a BERT checkpoint to GGUF as llama.cpp's converter does, but without PyTorch."""

import json

import gguf
import numpy

from elbowroom.app.models.importing.safetensors import list_tensors

FILES = ["config.json", "vocab.txt", "model.safetensors"]
_UNUSED = ("embeddings.position_ids", "pooler.")
_KEPT_EXACT = ("position_embd.weight", "token_types.weight")  # llama.cpp adds these to 32-bit activations
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def convert_bert(folder, target):
    """A checkpoint with a classifier becomes a reranker, and any other an embedding model with mean pooling."""
    config = json.loads((folder / "config.json").read_text())
    stored = list_tensors(folder / "model.safetensors")
    writer = gguf.GGUFWriter(target, "bert")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    if "classifier.weight" in stored:
        writer.add_classifier_output_labels(list(config["id2label"].values()))
    else:
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    _add_vocabulary(writer, (folder / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for source, tensor in stored.items():
        if not (source := source.removeprefix("bert.")).startswith(_UNUSED):
            name = names.get_name(source.replace("classifier.", "classifier.out_proj."), (".weight", ".bias"))
            is_half = len(tensor.shape) > 1 and name not in _KEPT_EXACT
            writer.add_tensor(name, tensor.load(numpy.dtype("<f2" if is_half else "<f4")))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, words):
    """WordPiece marks the pieces that continue a word, and llama.cpp those that start one."""
    writer.add_tokenizer_model("bert")
    writer.add_token_list([w if w in _SPECIAL else w[2:] if w.startswith("##") else f"\u2581{w}" for w in words])
    writer.add_token_types([gguf.TokenType.CONTROL if w in _SPECIAL else gguf.TokenType.NORMAL for w in words])
    writer.add_pad_token_id(words.index("[PAD]"))
    writer.add_unk_token_id(words.index("[UNK]"))
    writer.add_bos_token_id(words.index("[CLS]"))
    writer.add_eos_token_id(words.index("[SEP]"))
    writer.add_sep_token_id(words.index("[SEP]"))
    writer.add_mask_token_id(words.index("[MASK]"))
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)  # or two would stand between a query and its document
