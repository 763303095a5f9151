"""Inputs for a transformers model, from its config and the signature of its forward pass."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from pytest_torch._integrations.shrinking.fields import sections
from pytest_torch._tensors.batches import BatchFactory
from pytest_torch._tensors.inputs import cast_to_model, run_forward

LENGTH, SIDE = 16, 64

_AUDIO_SAMPLES, _AUDIO_FRAMES = 4000, 64

Inputs = dict[str, Any]


class NoInputs(ValueError):
    """The model takes nothing that can be inferred."""


def working_inputs(model: Any, batches: BatchFactory, batch: int) -> Inputs:
    """The first candidate that runs. If none does, the error of the last and plainest is raised."""
    failure: Exception = NoInputs(f"cannot infer inputs for {type(model).__name__}")
    for inputs in _Guesser(model, batches, batch).candidates():
        placed: Inputs = cast_to_model(inputs, model)
        try:
            run_forward(model, placed)
        except Exception as error:
            failure = error
        else:
            return placed
    raise failure


def setting(config: Any, *names: str, within: str = "") -> Any:
    """The first of these fields that is set, in the sub-configs called ``within`` if any has it."""
    parts = sorted(sections(config), key=lambda part: within not in part.prefix)
    values = (part.new.get(name) for part in parts for name in names)
    return next((value for value in values if value is not None), None)


def is_transformers_model(model: Any) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(model).__mro__)


def ordinary_ids(model: Any) -> int:
    """A bound for ids, below the special ones at the end of a large vocabulary."""
    return min(1000, setting(model.config, "vocab_size", "src_vocab_size", within="text") or 100)


def pad_id(model: Any) -> int:
    pad = setting(model.config, "pad_token_id", within="text")
    return pad if _is_token(model, pad) else 0


def text_alone(model: Any, inputs: Any) -> Inputs:
    """The inputs for the checks on text. A model that pairs text with images has none: it may
    pool at a padding token by design, as SigLIP does."""
    if not {"input_ids", "pixel_values"} <= inputs.keys():
        return dict(inputs)
    if not setting(model.config, "image_token_id", "image_token_index"):
        return {}
    rest = {key: value for key, value in inputs.items() if key != "pixel_values"}
    return {k: v[:, -LENGTH:] if torch.is_tensor(v) else v for k, v in rest.items()}


def _is_token(model: Any, token: Any) -> bool:
    size = setting(model.config, "vocab_size", "src_vocab_size", within="text") or 0
    return isinstance(token, int) and 0 <= token < size


class _Guesser:
    def __init__(self, model: Any, batches: BatchFactory, batch: int) -> None:
        self.model, self.config, self.batches, self.batch = model, model.config, batches, batch
        self.takes = inspect.signature(model.forward).parameters

    def candidates(self) -> Iterator[Inputs]:
        text = self._text() if "input_ids" in self.takes else {}
        extra: Inputs = {"use_cache": False} if "use_cache" in self.takes else {}
        if self.config.is_encoder_decoder and "decoder_input_ids" in self.takes:
            extra["decoder_input_ids"] = self._tokens(LENGTH // 2, None)["input_ids"]
        image_token = setting(self.config, "image_token_id", "image_token_index")
        # Media go with text only where no placeholder tokens must announce them.
        placeholders = text and (image_token or setting(self.config, "audio_token_id"))
        for media in itertools.chain(self._images(), self._sounds()):
            if not placeholders:
                yield {**text, **media, **extra}
            elif image_token and (announced := self._announce(text, media, image_token)):
                yield {**announced, **media, **extra}
        needs_media = text and self.model.main_input_name != "input_ids" and not placeholders
        if text and not (needs_media or "return_loss" in self.takes):
            yield {**text, **extra}

    def _tokens(self, length: int, padding: str | None) -> Inputs:
        tokens = self.batches.tokens(
            self.batch,
            length,
            vocab_size=ordinary_ids(self.model),
            padding=padding,
            pad_token_id=pad_id(self.model),
        )
        fields = (item for part in sections(self.config) for item in part.new.items())
        special = [
            v for k, v in fields if k.endswith(("token_id", "token_index")) and type(v) is int
        ]
        ordinary = next(token for token in itertools.count() if token not in special)
        ids, real = tokens["input_ids"], tokens["attention_mask"].bool()
        ids.masked_fill_(real & torch.isin(ids, ids.new_tensor(special)), ordinary)
        return tokens

    def _text(self) -> Inputs:
        if "attention_mask" not in self.takes:
            return {"input_ids": self._tokens(LENGTH, None)["input_ids"]}
        text = self._tokens(LENGTH, "right")
        eos = setting(self.config, "eos_token_id", within="text")
        if _is_token(self.model, eos):  # Some models pool at this token.
            text["input_ids"].scatter_(1, text["attention_mask"].sum(1, keepdim=True) - 1, eos)
        return text

    def _images(self) -> Iterator[Inputs]:
        if not (name := next((n for n in self.takes if n.startswith("pixel_values")), None)):
            return
        size = setting(self.config, "image_size", "img_size", "crop_size", within="vision") or SIDE
        height, width = (size, size) if isinstance(size, int) else size[-2:]
        channels = setting(self.config, "num_channels", within="vision") or 3
        frames = setting(self.config, "num_frames", "frames_per_clip", within="vision")
        if frames:
            yield {name: self._normal(frames, channels, height, width)}
        yield {name: self._normal(channels, height, width)}
        if (height, width) == (SIDE, SIDE):  # Too small for some, such as a detector's queries.
            yield {name: self._normal(channels, 4 * SIDE, 4 * SIDE)}

    def _sounds(self) -> Iterator[Inputs]:
        names = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
        bins = setting(self.config, *names, within="audio")
        if "input_values" in self.takes:
            if bins and (frames := setting(self.config, "max_length")):
                yield {"input_values": self._normal(frames, bins)}
            yield {"input_values": self._normal(_AUDIO_SAMPLES)}
            channels = setting(self.config, "audio_channels") or 1
            yield {"input_values": self._normal(channels, _AUDIO_SAMPLES)}
        if "input_features" in self.takes and bins:
            if positions := setting(self.config, "max_source_positions"):
                yield {"input_features": self._normal(bins, 2 * positions)}
            yield {"input_features": self._normal(_AUDIO_FRAMES, bins)}

    def _announce(self, text: Inputs, media: Inputs, token: int) -> Inputs | None:
        """The text after one placeholder for each feature of its image."""
        with contextlib.suppress(Exception), torch.inference_mode():
            found = self.model.get_image_features(cast_to_model(media["pixel_values"], self.model))
            count = len(getattr(found, "pooler_output", found)[0])
            fills = {"input_ids": token, "attention_mask": 1}
            return {
                k: torch.nn.functional.pad(v, (count, 0), value=fills[k]) for k, v in text.items()
            }
        return None

    def _normal(self, *shape: int) -> torch.Tensor:
        return self.batches.make_tensor(self.batch, *shape)
