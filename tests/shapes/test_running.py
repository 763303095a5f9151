import pytest
import torch
from safetensors.torch import save_file

TRAINING = """
import sys
def main():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    model = torch.compile(nn.Linear(int(sys.argv[1]), 10**6)).cuda()
    data = torch.utils.data.TensorDataset(torch.randn(8, 4096), torch.randint(4, (8,)))
    loader = torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=2, pin_memory=True)
    optimizer, total = torch.optim.AdamW(model.parameters(), fused=True), 0.0
    scaler, start = torch.amp.GradScaler("cuda"), torch.cuda.Event(enable_timing=True)
    start.record()
    for x, y in loader:
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(x.to("cuda:0", non_blocking=True)), y.cuda())
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        total += loss.item()
        print(f"{loss:.3f} {total / 2:.3f} {math.exp(loss.item())}", loss)
    torch.cuda.synchronize()
if __name__ == "__main__":
    main()
"""


def state(report):
    return report["run_status"][0]["state"], report["status"]


def test_a_training_loop_of_16_gb(project):
    project.code(TRAINING)
    assert project.command("run", "model.py", "--", "4096") == (
        0,
        "run model.py: ran to completion\nNo problems in 0 function(s) across 1 file(s)\n",
    )
    status, printed = project.command("run", "model.py", "--", "4000")
    assert status == 1 and "run model.py: stopped at model.py:18 (run-error)" in printed
    assert "via: <module> (line 26) → main (line 18)" in printed
    assert "hint: model.weight is (1000000, 4000), x is (4, 4096), y is (4)" in printed


@pytest.mark.parametrize(
    ("body", "expected", "rule", "cause"),
    [
        ("raise SystemExit(0)", ("completed", 0), None, None),
        ("raise SystemExit(3)", ("stopped", 0), "run-stopped", "exited with 3"),
        ("if torch.ones(1).sum() > 0: pass", ("stopped", 0), "run-stopped", "value"),
        ("if 1 + torch.ones(1).item() < 3: pass", ("stopped", 0), "run-stopped", "value"),
        ("torch.ones(3).nonzero()", ("stopped", 0), "run-stopped", "value"),
        ("open('absent.csv')", ("stopped", 0), "run-stopped", "absent.csv"),
        ("torch.save({}, 'made.pt')", ("stopped", 0), "run-stopped", "writing to made.pt"),
        ("torch.cuda.get_rng_state()", ("unsupported", 0), "run-unsupported", ""),
        ("while True: pass", ("timeout", 0), "run-stopped", "timed out after 2 s"),
        ("os._exit(5)", ("crashed", 1), "worker-error", "status 5"),
        ("torch.ones(2, 3) @ torch.ones(3).long()", ("error", 1), "run-error", "one dtype"),
    ],
)
def test_endings(project, body, expected, rule, cause):
    project.code(f"def main():\n    {body}")
    report = project.report("run", "--timeout=2", "model.py::main")
    assert state(report) == expected
    assert [found["rule"] for found in report["diagnostics"]] == [rule] * bool(rule)
    assert all(cause in found["message"] for found in report["diagnostics"])


def test_entries(project):
    project.code("import sys\ndef needy(x): pass\ndef main(): assert sys.argv[1:] == ['-v']")
    project.code("1 / 0", "other.py")
    project.configure(
        'run = ["model.py::needy", {entry = "model.py::main", args = ["-v"]}, "other.py"]'
    )
    report = project.report("check", "model.py")
    assert [run["state"] for run in report["run_status"]] == ["skipped", "completed"]
    assert [found["rule"] for found in report["diagnostics"]] == ["unresolved-arg"]
    assert (
        "::notice title=torchtyc run::run other.py"
        in project.command("check", "--format=github")[1]
    )
    assert project.command("run", "model.py::absent")[0] == 2


def test_checkpoints_give_shapes_through_the_path_map(project):
    project.write("stubs/deep/size.txt", "3")
    save_file({"w": torch.ones(2, 3, dtype=torch.bfloat16)}, "stubs/w.safetensors")
    with open("stubs/w.safetensors", "r+b") as file:
        file.truncate(8 + int.from_bytes(file.read(8), "little"))
    torch.save({"w": torch.ones(3, 5)}, "stubs/w.pt")
    project.configure('path-map = {"/data" = "stubs", "/data/sizes" = "stubs/deep"}')
    project.code("""
        from safetensors.torch import load_file
        a, b = load_file("/data/w.safetensors", "cuda")["w"], torch.load("/data/w.pt", "cuda")["w"]
        assert a.is_meta and b.is_meta and a.dtype is torch.bfloat16
        assert not os.path.exists("/data/w.pt")
        assert (a.float() @ b).shape == (2, 2 + int(open("/data/sizes/size.txt").read()))
    """)
    report = project.report("run", "model.py")
    assert state(report) == ("completed", 0) and "safetensors" in report["run_status"][0]["active"]


def test_a_7b_model_from_its_config_alone(project):
    from transformers import LlamaConfig

    LlamaConfig(num_hidden_layers=2).save_pretrained("llama")
    project.configure('path-map = {"org/llama" = "llama"}')
    project.code("""
        from transformers import AutoModelForCausalLM
        def forward():
            options = {"dtype": "bfloat16", "device_map": "auto"}
            model = AutoModelForCausalLM.from_pretrained("org/llama", **options)
            ids = torch.zeros(2, 16, dtype=torch.long, device="cuda")
            out = model(ids, attention_mask=torch.ones_like(ids), labels=ids)
            out.loss.backward()
            assert out.logits.shape == (2, 16, 32000) and out.logits.dtype is torch.bfloat16
            return model, ids, model(ids).logits
        def wrong():
            model, _, logits = forward()
            logits.float() @ torch.ones(7, 7)
        def generate():
            model, ids, _ = forward()
            model.generate(ids, max_new_tokens=2)
    """)
    report = project.report("run", "model.py::forward")
    assert state(report) == ("completed", 0), report
    assert report["run_status"][0]["ignored"] == ["device_map"]
    (found,) = project.report("run", "model.py::wrong")["diagnostics"]
    assert "32000 (vocab_size?)" in found["hint"]
    assert state(project.report("run", "model.py::generate")) == ("stopped", 0)
