"""Checks across the ranks of ``torch.distributed``."""
