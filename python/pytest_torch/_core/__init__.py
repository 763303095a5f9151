"""Tolerances, result records and messages. Nothing here imports torch."""
