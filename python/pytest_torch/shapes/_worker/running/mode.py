"""Handles a run's reads of values: those that are only logged go on, the others stop it."""

from __future__ import annotations

import numbers
from typing import Any, NoReturn

from pytest_torch.shapes._worker import meta

_READS = ("__bool__", "__int__", "__index__", "tolist", "numpy", "__array__", "equal", "allclose")
# These libraries read values for their own bookkeeping.
_ON_THE_CPU = "torch.utils.data."
_SHORTCUTS = ("transformers.masking_utils", "transformers.modeling_attn_mask_utils")


def _stop(*_: object) -> NoReturn:
    raise meta.NeedsValues("the code depends on a tensor's value")


def _unknown(self: Unknown, other: object = 0) -> Any:
    return self if isinstance(other, numbers.Number) else NotImplemented


class Unknown(float):
    """What ``item()`` gives. It can be printed and added up, but nothing may depend on it."""

    __hash__ = float.__hash__
    __bool__ = __int__ = __index__ = __trunc__ = __floor__ = __ceil__ = _stop
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _stop
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _unknown  # type: ignore[assignment]
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _unknown
    __neg__ = __abs__ = __round__ = _unknown

    def __format__(self, style: str) -> str:
        return "?"


class Running(meta.OnDevice):
    def __init__(self) -> None:
        super().__init__("meta")

    def handle(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module = meta.caller().f_globals.get("__name__", "")
        operands = list(meta.tensors_in((args, kwargs)))
        valueless = any(operand.is_meta for operand in operands)
        if module.startswith(_ON_THE_CPU) and not valueless:
            return func(*args, **kwargs)
        if not valueless:
            return super().handle(func, name, args, kwargs)
        if name == "__bool__" and module in _SHORTCUTS:
            return False  # Then they build the mask, which is right for any values.
        if name in ("item", "__float__", "__format__") and args[0].numel() == 1:
            return "?" if name == "__format__" else Unknown(1)
        if name in _READS:
            _stop()
        try:
            return super().handle(func, name, args, kwargs)
        except Exception as error:
            if "item() cannot be called" in str(error) or "nonzero" in str(error):
                _stop()
            raise
