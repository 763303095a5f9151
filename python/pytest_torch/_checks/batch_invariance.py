"""Whether a sample's output depends on the other samples in its batch."""

from __future__ import annotations

import functools
from typing import Any

import torch

from pytest_torch._checks.hints import explained
from pytest_torch._core.errors import NotApplicable
from pytest_torch._core.messages import raised
from pytest_torch._core.options import Options
from pytest_torch._core.paths import Path, format_path
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.inputs import Model, batch_size, map_arrays, run_forward, snapshot
from pytest_torch._tensors.trees import Entry, pair_up

_TITLE = "Batch invariance violated"


def assert_batch_invariant(
    model: Model,
    inputs: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
    check_device: bool = True,
) -> None:
    """Assert that each sample, run alone, gives its row of the batched output.

    The batch size is dim 0 of the first input tensor, and at least 2. Outputs without a batch dim,
    such as a mean loss, are left out. The model's mode is left as it is.
    """
    __tracebackhide__ = True
    options = Options(rtol, atol, check_dtype, check_device)
    explained(model, lambda: check_batch_invariance(model, inputs, options))


def check_batch_invariance(model: Model, inputs: Any, options: Options) -> None:
    __tracebackhide__ = True
    size = batch_size(inputs)
    if size is None or size < 2:
        found = "no input tensor has a dim 0" if size is None else f"got {size}"
        raise NotApplicable(f"batch invariance needs a batch size of at least 2; {found}")

    whole = snapshot(run_forward(model, inputs))
    tally = pipeline.Tally(options)
    for sample in range(size):
        own = map_arrays(inputs, functools.partial(_row, size=size, sample=sample))
        try:
            alone = run_forward(model, own)
        except Exception as error:
            raise AssertionError(
                f"{_TITLE}: the model runs on {size} samples, but on sample {sample} alone it "
                f"raises {raised(error)}"
            ) from error
        entries = [
            row for entry in pair_up(alone, whole) if (row := _sample_entry(entry, size, sample))
        ]
        if not entries:
            raise NotApplicable(
                f"batch invariance needs an output whose dim 0 is the batch size {size}"
            )
        tally.add(entries)
    tally.require(_TITLE)


def _shape(leaf: Any) -> tuple[Any, ...]:
    if isinstance(leaf, torch.Tensor):
        return values.shape_of(leaf)
    return leaf.shape if isinstance(leaf, ARRAYS) else ()


def _row(path: Path, array: Any, size: int, sample: int) -> Any:
    return _narrow(array, 0, sample) if _shape(array)[:1] == (size,) else array


def _narrow(array: Any, dim: int, sample: int) -> Any:
    if isinstance(array, torch.Tensor) and array.is_nested:
        return torch.nested.as_nested_tensor(
            [values.components(array)[sample]], layout=array.layout
        )
    if isinstance(array, torch.Tensor) and array.layout is not torch.strided:
        return array.to_sparse().narrow_copy(dim, sample, 1)
    return array[(slice(None),) * dim + (slice(sample, sample + 1),)]


def _sample_entry(entry: Entry, size: int, sample: int) -> Entry | None:
    """The entry with the batched run's side cut down to the sample; None if it has no batch dim.

    A batch dim is one that shrank from ``size`` to 1. That finds both dims of a matrix that pairs
    samples and dim 1 of an RNN's state, and leaves alone a dim that only happens to be as long.
    """
    path, alone, whole, problem = entry
    one, every = _shape(alone), _shape(whole)
    dims = [dim for dim, sizes in enumerate(zip(one, every, strict=False)) if sizes == (1, size)]
    if problem or len(one) != len(every) or not dims:
        if every[:1] != (size,) or one == every:
            return None
        dims = [0]
    for dim in dims:
        whole = _narrow(whole, dim, sample)
    return Entry(f"{format_path(path)} (sample {sample})", alone, whole, problem)
