"""Batches of tokens and images, and data loaders, from a seed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import data as torch_data

from pytest_torch._core.arguments import at_least, one_of
from pytest_torch._tensors.rng import draw

MakeTensor = Callable[..., torch.Tensor]

IGNORED_LABEL = -100


class BatchFactory:
    """Builds batches from the draws of ``make_tensor``, so a reproduction bundle holds them."""

    def __init__(
        self, make_tensor: MakeTensor, seed: int = 0, device: torch.device | str = "cpu"
    ) -> None:
        self.make_tensor, self.seed, self.device = make_tensor, seed, device

    def tokens(
        self,
        batch_size: int,
        seq_len: int,
        *,
        vocab_size: int = 1000,
        padding: str | None = "right",
        min_length: int | None = None,
        pad_token_id: int = 0,
        labels: int | str | None = None,
        token_type_ids: bool = False,
    ) -> dict[str, torch.Tensor]:
        """``input_ids`` and ``attention_mask``. Only padding holds the pad id.

        Row 0 is full, the last has ``min_length`` (by default half), and the others are random.
        ``labels`` is a number of classes, or ``"lm"`` for the ids with -100 at the padding.
        """
        shape = at_least("batch_size", batch_size, 1), at_least("seq_len", seq_len, 1)
        at_least("vocab_size", vocab_size, 2)
        one_of("padding", padding, ("left", "right", None))
        shortest = max(1, seq_len // 2) if min_length is None else min_length
        if at_least("min_length", shortest, 1) > seq_len:
            raise ValueError(f"min_length={min_length} exceeds seq_len={seq_len}")
        if labels not in (None, "lm"):
            at_least("labels, unless it is 'lm',", labels, 1)

        lengths = torch.full((batch_size,), seq_len, device=self.device)
        if padding:
            lengths = self._integers((batch_size,), shortest, seq_len + 1).clone()
            lengths[-1], lengths[0] = shortest, seq_len
        real = padding_mask(lengths, seq_len, padding or "right")
        ids = self._integers(shape, 0, vocab_size - 1)
        ids = (ids + (ids >= pad_token_id)).masked_fill(~real, pad_token_id)
        batch = {"input_ids": ids, "attention_mask": real.long()}
        if token_type_ids:
            batch["token_type_ids"] = torch.zeros_like(ids)
        if labels == "lm":
            batch["labels"] = ids.masked_fill(~real, IGNORED_LABEL)
        elif labels is not None:
            batch["labels"] = self._integers((batch_size,), 0, int(labels))
        return batch

    def images(
        self,
        batch_size: int,
        channels: int = 3,
        height: int = 224,
        width: int | None = None,
        *,
        uint8: bool = False,
        layout: str = "nchw",
        dtype: torch.dtype | None = None,
        labels: int | None = None,
    ) -> Any:
        """Standard normal images, or 0 to 255 with ``uint8``. With a number of classes as
        ``labels``, the result is ``(images, labels)``."""
        one_of("layout", layout, ("nchw", "nhwc"))
        sides = (height, height if width is None else width)
        shape = (
            (batch_size, channels, *sides) if layout == "nchw" else (batch_size, *sides, channels)
        )
        for size in shape:
            at_least("each size of the images", size, 1)
        if uint8:
            images = self._integers(shape, 0, 256).to(torch.uint8)
        else:
            images = self.make_tensor(*shape, dtype=dtype).to(self.device)
        if labels is None:
            return images
        return images, self._integers((batch_size,), 0, at_least("labels", labels, 1))

    def loader(
        self, data: Any, batch_size: int = 8, *, shuffle: bool = False, **kwargs: Any
    ) -> torch_data.DataLoader[Any]:
        """A seeded loader over a Dataset, a tensor, or a tuple or dict of tensors."""
        kwargs.setdefault("generator", torch.Generator().manual_seed(self.seed))
        return torch_data.DataLoader(as_dataset(data), batch_size, shuffle, **kwargs)

    def _integers(self, shape: tuple[int, ...], low: int, high: int) -> torch.Tensor:
        return self.make_tensor(*shape, dtype=torch.long, low=low, high=high).to(self.device)


class _Columns(torch_data.Dataset[Any]):
    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: int) -> dict[Any, Any]:
        return {name: column[index] for name, column in self.columns.items()}


def as_dataset(data: Any) -> Any:
    columns = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(columns, tuple | list) or not all(map(torch.is_tensor, columns)):
        return torch_data.TensorDataset(data) if torch.is_tensor(data) else data
    if len(lengths := {len(column) for column in columns}) != 1:
        raise ValueError(f"the tensors must have one length, got {sorted(lengths)}")
    return _Columns(data) if isinstance(data, Mapping) else torch_data.TensorDataset(*data)


def padding_mask(lengths: torch.Tensor, length: int, side: str) -> torch.Tensor:
    real = torch.arange(length, device=lengths.device) < lengths[:, None]
    return real if side == "right" else real.flip(1)


def seeded_batches(seed: int, device: str = "cpu") -> BatchFactory:
    """One that needs no test around it."""
    generator = torch.Generator().manual_seed(seed)

    def make(*shape: int, dtype: Any = None, low: Any = None, high: Any = None) -> torch.Tensor:
        return draw(generator, shape, dtype or torch.float32, None, low, high)

    return BatchFactory(make, seed, device)
