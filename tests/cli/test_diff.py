"""pytest-torch diff, and assert_checkpoints_close."""

import json

import pytest
import safetensors.torch
import torch

from pytest_torch import Golden, assert_checkpoints_close, record_trace
from pytest_torch._cli import main
from support.failures import rejects
from support.faults import network
from support.models import tiny


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = network()
    port[1].up.weight.data = port[1].up.weight.data.T.contiguous()
    for name, model in (("a", network()), ("b", port)):
        safetensors.torch.save_model(model, f"{name}.safetensors")
        torch.save({"model": model.state_dict(), "step": 3}, f"{name}.pt")
        record_trace(model, torch.ones(4), f"{name}.trace")
        Golden(f"{name}.golden", update=True).check([model(torch.ones(4)), "text"])


def test_formats_in_any_mix():
    model = tiny("gpt2", "AutoModelForCausalLM")
    model.save_pretrained("shards", max_shard_size="200KB")
    torch.save(model.state_dict(), "tied.bin")
    torch.save(model.state_dict(), "old.bin", _use_new_zipfile_serialization=False)
    for other in ("tied.bin", "old.bin", model):
        assert_checkpoints_close("shards", other, rtol=0, atol=0)
    message = rejects(assert_checkpoints_close, "b.pt", "a.safetensors")
    assert "1 problem(s)" in message and "1.up.weight" in message and "transposed" in message


def test_key_map():
    weights = {f"module.{name}": t for name, t in network().state_dict().items()}
    assert "missing in actual" in rejects(assert_checkpoints_close, weights, "a.pt")
    assert_checkpoints_close(weights, "a.pt", key_map=lambda key: key.removeprefix("module."))
    extra = {**network().bfloat16().state_dict(), "step": torch.ones(1)}
    assert_checkpoints_close(extra, "a.pt", key_map={"step": None}, check_dtype=False)
    with pytest.raises(ValueError, match="same name"):
        assert_checkpoints_close(weights, "a.pt", key_map=lambda key: "x")


@pytest.mark.parametrize(
    ("ending", "first"),
    [("pt", "1.up.weight"), ("trace", "1.up#0 outputs"), ("golden", "output[0]")],
)
def test_same_and_different(capsys, ending, first):
    assert main(["diff", f"a.{ending}", f"a.{ending}"]) == 0
    assert main(["diff", f"a.{ending}", f"b.{ending}", "--atol=100"]) == 0
    assert "agree" in capsys.readouterr().out
    assert main(["diff", f"a.{ending}", f"b.{ending}"]) == 1
    printed = capsys.readouterr()
    assert printed.out.splitlines()[2].startswith(first) and not printed.err


def test_json(capsys):
    torch.save({"w": torch.tensor([float("nan"), 1.0]), "only": torch.ones(1)}, "nan.pt")
    torch.save({"w": torch.zeros(2)}, "zero.pt")
    assert main(["diff", "nan.pt", "zero.pt", "--json"]) == 1
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    values, extra = report["differences"]
    assert (values["path"], values["mismatched"], values["first_nan"]["actual"]) == ("w", 2, "NaN")
    assert extra["problem"] == "unexpected in actual" and not report["same"]


def test_progress_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    main(["diff", "a.pt", "b.pt"])
    assert "0/16" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["b.pt", "b.safetensors", "b.trace", "absent.pt", "b.golden"])
def test_could_not_compare(capsys, tmp_path, name):
    if name.endswith(("b.pt", "safetensors", "trace")):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    assert main(["diff", "a.pt", name]) == 2
    assert name in capsys.readouterr().err
