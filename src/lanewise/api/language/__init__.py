"""`LanguageModel`: its programs, its context, and the way from logits to text."""
