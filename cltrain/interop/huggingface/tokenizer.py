"""A text model's tokenizer, as the one JSON text of the `tokenizers` library."""

from functools import lru_cache
from typing import Any

from cltrain.errors import InputError
from cltrain.interop.huggingface.hub import Repository, Settings


class _WordPiece(Settings):
    do_lower_case: bool = True
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool = True


def read_tokenizer(files: Repository) -> str:
    """Older models have only the vocabulary of BERT's or RoBERTa's tokenizer."""
    from tokenizers import Tokenizer, implementations, processors

    path = files.require("tokenizer.json", "vocab.txt", "vocab.json")
    options = (
        files.settings(_WordPiece, "tokenizer_config.json") if path.name == "vocab.txt" else _WordPiece()
    )
    merges = files.require("merges.txt") if path.name == "vocab.json" else None
    tokenizer: Any
    try:
        if path.name == "tokenizer.json":
            tokenizer = Tokenizer.from_file(str(path))
        elif merges:
            tokenizer = implementations.ByteLevelBPETokenizer(str(path), str(merges))
            tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
            last, first = [(token, tokenizer.token_to_id(token)) for token in ("</s>", "<s>")]
            tokenizer.post_processor = processors.RobertaProcessing(last, first, add_prefix_space=False)
        else:
            tokenizer = implementations.BertWordPieceTokenizer(
                str(path),
                lowercase=options.do_lower_case,
                strip_accents=options.strip_accents,
                handle_chinese_chars=options.tokenize_chinese_chars,
            )
    except Exception as error:  # The library raises no narrower kind.
        raise InputError(f"{path}: cannot read it as a tokenizer: {error}.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return str(tokenizer.to_str())


@lru_cache(4)
def open_tokenizer(text: str, length: int) -> Any:
    """It cuts texts to this many tokens, and keeps the special ones at their ends."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # As above.
        raise InputError(f"the model's tokenizer is damaged: {error}.") from None
    if length <= (special := tokenizer.num_special_tokens_to_add(False)):
        raise InputError(f"the tokenizer adds {special} tokens to each text, so 'length' must be above that.")
    tokenizer.enable_truncation(length)
    return tokenizer
