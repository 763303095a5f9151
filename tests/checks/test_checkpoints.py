"""assert_checkpoint_roundtrip and assert_checkpoint_loads."""

import argparse
import codecs
import math

import pytest
import safetensors.torch
import torch
from torch import nn

from pytest_torch import assert_checkpoint_loads, assert_checkpoint_roundtrip, assert_outputs_close
from support.failures import rejects
from support.models import mlp, tiny

pytestmark = pytest.mark.usefixtures("torch_seed")

formats = pytest.mark.parametrize("format", ["torch", "safetensors"])


def language_model(tied=True):
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    if tied:
        model[1].weight = model[0].weight
    return model


class Shifted(nn.Module):
    def __init__(self, keep):
        super().__init__()
        keep(self, "shift", torch.randn(4))

    def forward(self, x):
        return x + self.shift


@formats
def test_roundtrip(format):
    trained = mlp(nn.BatchNorm1d(8), nn.Dropout()).train()
    trained(torch.randn(9, 4))
    build = lambda: mlp(nn.BatchNorm1d(8), nn.Dropout()).train()  # noqa: E731
    assert_checkpoint_roundtrip(build, torch.ones(2, 4), model=trained, format=format)
    assert trained.training
    assert_checkpoint_roundtrip(language_model, torch.arange(9), format=format)
    assert_checkpoint_roundtrip(lambda: nn.LazyLinear(2), torch.ones(2, 4), format="torch")


@formats
@pytest.mark.parametrize(
    ("keep", "cause"),
    [
        (setattr, "plain tensor attributes"),
        (lambda *args: nn.Module.register_buffer(*args, persistent=False), "non-persistent"),
    ],
)
def test_roundtrip_names_unsaved_state(format, keep, cause):
    message = rejects(
        assert_checkpoint_roundtrip, lambda: Shifted(keep), torch.ones(4), format=format
    )
    assert cause in message and message.endswith(": shift")


def test_roundtrip_names_a_broken_tie():
    ids, untied = torch.arange(9), lambda: language_model(False)
    for build, model in ((untied, language_model()), (language_model, untied())):
        message = rejects(assert_checkpoint_roundtrip, build, ids, model=model)
        assert "broken weight tie: 0.weight, 1.weight" in message


def test_roundtrip_needs_a_second_instance():
    model = mlp()
    with pytest.raises(ValueError, match="new model on each call"):
        assert_checkpoint_roundtrip(lambda: model, torch.ones(4))


@pytest.mark.parametrize("key", [None, "state_dict", "model", "ema"])
def test_loads_from_where_the_weights_are(tmp_path, key):
    weights = mlp().state_dict()
    torch.save({key: weights, "step": torch.tensor(3)} if key else weights, tmp_path / "it.ckpt")
    model = assert_checkpoint_loads(mlp, tmp_path / "it.ckpt", key=key if key == "ema" else None)
    assert_outputs_close(model.state_dict(), weights)


def test_lists_every_misfit():
    weights = {**mlp().state_dict(), "0.weight": torch.ones(2), "extra": torch.ones(1)}
    del weights["2.bias"]
    assert rejects(assert_checkpoint_loads, mlp, weights).splitlines()[1:] == [
        "  shape mismatch: 0.weight is (2,) in checkpoint, (8, 4) in model",
        "  1 missing in checkpoint: 2.bias",
        "  1 unexpected in checkpoint: extra",
    ]
    assert "1 problem(s)" in rejects(assert_checkpoint_loads, mlp, weights, strict=False)
    del weights["0.weight"]
    assert_checkpoint_loads(mlp, weights, strict=False)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module."])
def test_prefix(prefix):
    weights = {prefix + name: value for name, value in mlp().state_dict().items()}
    assert_checkpoint_loads(mlp, weights, strip_prefix=prefix)
    message = rejects(assert_checkpoint_loads, mlp, weights, strict=False)
    assert "nothing was loaded" in message and f"strip_prefix={prefix!r}" in message


def test_nonfinite_weights():
    def build():
        return mlp(nn.BatchNorm1d(8))

    for name in ("0.bias", "1.running_var"):
        weights = {**build().state_dict(), name: torch.full((8,), math.nan)}
        assert f"{name} has 8 NaN" in rejects(assert_checkpoint_loads, build, weights)
    weights = {**mlp().state_dict(), "0.bias": torch.full((8,), 1e6)}
    assert "8 Inf" in rejects(assert_checkpoint_loads, lambda: mlp().half(), weights)


def test_tied_weights_stored_once(tmp_path):
    saved, path = language_model(), tmp_path / "Model.SafeTensors"
    safetensors.torch.save_model(saved, str(path))
    assert_outputs_close(assert_checkpoint_loads(language_model, path), saved)
    assert "1.weight" in rejects(assert_checkpoint_loads, lambda: language_model(False), tmp_path)
    untied = language_model(False).state_dict()
    assert "tied in the model" in rejects(assert_checkpoint_loads, language_model, untied)


def test_shards_of_transformers(tmp_path):
    saved = tiny("gpt2", "AutoModelForCausalLM")
    saved.save_pretrained(tmp_path, max_shard_size="200KB")
    index, shards = (
        tmp_path / "model.safetensors.index.json",
        sorted(tmp_path.glob("*.safetensors")),
    )
    index.write_bytes(codecs.BOM_UTF8 + index.read_bytes().replace(b"\n", b"\r\n"))
    assert len(shards) > 1
    for source in (tmp_path, str(index)):
        loaded = assert_checkpoint_loads(lambda: type(saved)(saved.config), source)
        assert_outputs_close(loaded.state_dict(), saved.state_dict())
    shards[0].unlink()
    with pytest.raises(ValueError, match=shards[0].name):
        assert_checkpoint_loads(mlp, tmp_path)


def test_pickled_objects_need_consent(tmp_path):
    torch.save({"model": mlp().state_dict(), "args": argparse.Namespace()}, tmp_path / "it.pt")
    with pytest.raises(ValueError, match=r"pickled argparse\.Namespace.*weights_only=False"):
        assert_checkpoint_loads(mlp, tmp_path / "it.pt")
    assert_checkpoint_loads(mlp, tmp_path / "it.pt", weights_only=False)


@pytest.mark.parametrize("name", ["it.pt", "it.safetensors", "it.index.json"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04cut", b"version https://git-lfs.github.com"])
def test_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name) as caught:
        assert_checkpoint_loads(mlp, tmp_path / name)
    assert ("git lfs pull" in str(caught.value)) == content.startswith(b"version")
