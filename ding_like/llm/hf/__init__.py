"""Problems and scorers on Hugging Face models."""
