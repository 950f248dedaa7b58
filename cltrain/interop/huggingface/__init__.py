"""Models as the Hugging Face libraries publish them: their files, architectures, weights and tokenizers."""
