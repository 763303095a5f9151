"""Parameter spaces: one test as many cases. Nothing here imports torch."""
