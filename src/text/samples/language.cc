// The tokenizer, the special tokens and the chat template that belong together.
