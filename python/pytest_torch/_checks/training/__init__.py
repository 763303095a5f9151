"""Checks of gradients, of learning, and of the training loop."""
