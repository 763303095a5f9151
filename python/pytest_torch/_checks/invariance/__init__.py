"""Changes of the input that must leave the output alone, or change it in a known way."""
