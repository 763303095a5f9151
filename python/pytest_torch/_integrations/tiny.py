"""Builds a shrunk transformers model, tries it, and names the field to override if it fails."""

from __future__ import annotations

import copy
import re
import traceback
from typing import Any

import torch

from pytest_torch._core.messages import listed, raised
from pytest_torch._integrations.hf_inputs import NoInputs, working_inputs
from pytest_torch._integrations.shrinking.fields import is_size, sections
from pytest_torch._tensors.batches import seeded_batches
from pytest_torch._tensors.rng import seeded

_MOST_TRIAL_PARAMETERS = 100_000_000


def from_config(model_class: Any, config: Any, **options: Any) -> Any:
    """With random weights, in eval mode and the default dtype: that which a config names is of
    its pretrained weights."""
    for section in sections(config):
        section.new.update({k: None for k in ("dtype", "torch_dtype") if k in section.new})
    if hasattr(model_class, "from_config"):
        return model_class.from_config(config, **options).eval()
    return model_class(config).eval()


def build_tiny(model_class: Any, small: Any, original: Any, seed: int, **options: Any) -> Any:
    """A failure on inferred inputs counts only if the shrinking is shown to cause it."""
    trial = _Trial(model_class, options)
    model = None
    try:
        with seeded(seed):
            model = trial.build(small)
            trial.run(model)
    except NoInputs:
        pass
    except ImportError:
        raise
    except Exception as error:
        with seeded(seed):
            advice = trial.field_to_restore(small, original)
            if advice or model is None or trial.runs_on_meta(original):
                suspects = listed(_suspects(small, original, error), 8)
                advice = f"override {advice}, or else" if advice else "override"
                raise ValueError(
                    f"the shrunk {small.model_type} model does not run; {advice} one of "
                    f"{suspects}. It raises {raised(error)}"
                ) from error
    return model


class _Trial:
    def __init__(self, model_class: Any, options: dict[str, Any]) -> None:
        self.model_class, self.options = model_class, options

    def build(self, config: Any) -> Any:
        return from_config(self.model_class, config, **self.options)

    def run(self, model: Any) -> None:
        """On a copy, since a first run may leave state behind."""
        shared = {id(weight): weight for weight in model.parameters()}
        working_inputs(copy.deepcopy(model, shared), seeded_batches(0), batch=1)

    def runs_on_meta(self, config: Any) -> bool:
        try:
            with torch.device("meta"):
                model = self.build(copy.deepcopy(config))
            self.run(model)
        except Exception:
            return False
        return True

    def field_to_restore(self, small: Any, original: Any) -> str | None:
        for number, name, value in _changes(small, original):
            config = copy.deepcopy(small)
            section = sections(config)[number]
            section.new[name] = value
            try:
                with torch.device("meta"):
                    size = self.build(copy.deepcopy(config)).num_parameters()
                if size > _MOST_TRIAL_PARAMETERS:
                    continue
                self.run(self.build(config))
            except Exception:
                continue
            return f"{section.prefix}{name}={value!r}, with which it does"
        return None


def _changes(small: Any, original: Any) -> list[tuple[int, str, Any]]:
    pairs = enumerate(zip(sections(small), sections(original), strict=False))
    return [
        (number, name, value)
        for number, (new, old) in pairs
        for name, value in old.old.items()
        if new.old.get(name) != value
    ]


def _suspects(small: Any, original: Any, error: Exception) -> list[str]:
    """The fields that the error or its code names, then those with a size that it quotes, then
    numbers of groups that no longer divide a size."""
    lines = [frame.line or "" for frame in traceback.extract_tb(error.__traceback__)[-3:]]
    words = set(re.findall(r"\w+", " ".join([str(error), *lines])))
    quoted = set(re.findall(r"\d+", str(error))) - {"1", "2", "3"}
    parts = sections(small)
    sizes = [(p.prefix, k, v) for p in parts for k, v in p.old.items() if is_size(v)]
    named = [prefix + name for prefix, name, _ in sizes if name in words]
    sized = [prefix + name for prefix, name, value in sizes if str(value) in quoted]
    changes = _changes(small, original)
    changed = [parts[number].prefix + name for number, name, _ in changes]
    pairs = [(parts[n].old.get(name), old) for n, name, old in changes if is_size(old)]
    dividing = [
        prefix + name
        for prefix, name, value in sizes
        if "divisible" in words and "groups" in name and value > 1
        if any(is_size(new) and new % value and not old % value for new, old in pairs)
    ]
    return list(dict.fromkeys(named + sized + dividing or changed))
