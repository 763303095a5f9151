"""ModelSuite."""

import codecs

import pytest

from pytest_torch import ModelSuite

CPU = "--torch-device=cpu"

SUITE = """
import torch
from torch import nn
from pytest_torch import ModelSuite, TensorSpec

class Model(nn.Linear):
    def forward(self, x):
        return super().forward(x)

class TestIt(ModelSuite):
    output_spec = TensorSpec(("B", 3))

    def make_model(self):
        return Model(4, 3)

    def make_inputs(self, make_tensor):
        return make_tensor(4, 4)

"""


def passed(result):
    return [line.split("::")[-1] for line in result.outlines if line.startswith("PASSED")]


def test_default_checks(run):
    result = run(SUITE, CPU, "-rp")
    result.assert_outcomes(passed=3)
    tests = ["inference_contract", "compile_parity", "export_parity"]
    assert passed(result) == [f"test_{test}[cpu]" for test in tests]


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("contract", "+ x.mean()"),
        ("compile", "+ torch.compiler.is_compiling()"),
        ("export", "* len(x)"),
        ("torchscript", "+ float(torch.jit.is_tracing())"),
        ("onnx", "+ float(torch.onnx.is_in_onnx_export())"),
        ("autocast", "+ 1000 - 1000"),
        ("golden", "+ 0.001"),
        ("output_spec", "[:2]"),
        ("checkpoint", "+ id(self) % 9973"),
        ("layouts", "+ x.stride(0)"),
    ],
)
def test_each_check_both_ways(run, check, fault):
    source = SUITE + f"    checks = ({check!r},)\n    dynamic_batch = True"
    run(source, CPU, "--torch-update-golden").assert_outcomes(passed=1)
    result = run(source.replace(".forward(x)", f".forward(x){fault}"), CPU)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E *AssertionError*"])


def test_training_and_frozen(run):
    source = SUITE + (
        "    checks = ('training', 'frozen')\n"
        "    check_options = {'loss_decreases': {'lr': 0.01}}\n"
        "    def loss(self, output, inputs): return (output - inputs[:, :3]).square().mean()\n"
    )
    run(source, CPU).assert_outcomes(passed=4, skipped=1)
    frozen = source + "    frozen = ['bias']"
    run(frozen, CPU).assert_outcomes(passed=4, failed=1)
    run(frozen.replace(".forward(x)", ".forward(x).detach()"), CPU).assert_outcomes(
        passed=1, failed=4
    )


def test_options_and_overridden_tests(run):
    source = SUITE.replace(".forward(x)", ".forward(x) + x.mean()") + (
        "    check_options = {'inference_contract': {'skip': ['batch_invariance']}}\n"
        "    def test_export_parity(self): assert self.options('golden') == {'atol': 1e-4}\n"
    )
    run(source, CPU).assert_outcomes(passed=3)


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
    ids=["plain", "bom-crlf", "utf-16"],
)
def test_configs(run, pytester, encode):
    (pytester.path / "a.YML").write_bytes(encode("name: café\nnet:\n  width: 1\n  lr: 1.0e-3\n"))
    (pytester.path / "b.json").write_bytes(encode('{"name": "café",\n"net": {"lr": 1e-3}}'))
    source = SUITE + (
        "    checks = ('golden',)\n"
        "    configs = ('a.YML', 'b.json', {'name': 'café', 'net': {'lr': 0.001}})\n"
        "    config_overrides = {'net.width': 2}\n"
        "    def test_config(self, model_config, torch_device):\n"
        "        assert self.config == {'name': 'café', 'net': {'width': 2, 'lr': 0.001}}\n"
        "        assert model_config is self.config and 'width' not in self.configs[2]['net']\n"
    )
    result = run(source, CPU, "-rp", "--torch-update-golden")
    result.assert_outcomes(passed=6)
    assert passed(result)[:3] == [f"test_golden[{name}-cpu]" for name in ("a", "b", "config2")]
    assert (pytester.path / "__golden__" / "TestIt[a].pt").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("it.yaml", None, "cannot open"),
        ("it.yaml", b"a:\n\tb: 1", "not valid YAML"),
        ("it.yaml", b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("it.json", b'{"a": 1,}', "not valid JSON"),
        ("it.json", b'"caf\xe9"', "in UTF-8"),
        ("it.json", b"[" * 100_000, "not valid JSON"),
    ],
    ids=["absent", "tab", "python tag", "comma", "latin-1", "deep"],
)
def test_bad_config_file(run, pytester, name, content, cause):
    if content:
        (pytester.path / name).write_bytes(content)
    result = run(SUITE + f"    checks, configs = ['contract'], [{name!r}]", CPU)
    result.assert_outcomes(errors=1)
    assert any(name in line and cause in line for line in result.outlines)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"checks": ("speed",)}, "unknown check 'speed'"),
        ({"checks": ()}, "nothing would be tested"),
        ({"checks": ("output_spec",)}, "needs an output_spec"),
        ({"check_options": {"contract": {}}}, "inference_contract"),
        ({"checks": ("training",)}, "need a loss"),
        ({"configs": []}, "configs is empty"),
    ],
)
def test_bad_class(attributes, cause):
    with pytest.raises(TypeError, match=f"TestIt: .*{cause}"):
        type("TestIt", (ModelSuite,), attributes)
