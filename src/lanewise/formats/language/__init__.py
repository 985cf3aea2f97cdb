"""Language models: GGUF files and Hugging Face checkpoints, and the one decoder for both."""
