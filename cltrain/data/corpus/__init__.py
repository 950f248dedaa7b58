"""Text and chats for language models: reading documents, and packing their tokens into samples."""
