"""Two real gloo ranks. Starting them is slow, so one start serves several cases."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import pytest_torch as pt
from support.failures import rejects
from support.training import batch, maker, mse


def launch(fn, *args, **options):
    return pt.run_distributed(fn, *args, backend="gloo", **options)


def mesh():
    return init_device_mesh("cpu", (2,))


def sharded(model):
    return fully_shard(model, mesh=mesh())


def tensor_parallel(model):
    return parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})


def summing(wrap):
    def faulty(model):
        model = wrap(model)
        if isinstance(model, DistributedDataParallel):
            model.register_comm_hook(
                None,
                lambda _, bucket: (
                    dist.all_reduce(bucket.buffer(), async_op=True)
                    .get_future()
                    .then(lambda f: f.value()[0])
                ),
            )
        else:
            model.set_force_sum_reduction_for_comms(True)
            model.set_gradient_divide_factor(1.0)
        return model

    return faulty


def unreduced(model):
    """Each rank keeps its own share of the second product."""
    model = tensor_parallel(model)
    model[2].register_forward_hook(
        lambda _, __, y: DTensor.from_local(y.to_local(), mesh(), [Replicate()]), prepend=True
    )
    return model


def equivalent(wrap, **options):
    pt.assert_distributed_equivalent(maker(), batch(), wrap=wrap, loss_fn=mse, **options)


def training_cases():
    for wrap in (DistributedDataParallel, sharded, tensor_parallel):
        equivalent(wrap)
    same_half = {"split": lambda data, parts: [pt.split_batch(data, parts)[0]] * parts}
    return {
        "no sync": rejects(equivalent, lambda model: model),
        "ddp sum": rejects(equivalent, summing(DistributedDataParallel)),
        "fsdp sum": rejects(equivalent, summing(sharded)),
        "same data": rejects(equivalent, sharded, **same_half),
        "unreduced": rejects(equivalent, unreduced),
    }


def tensor_cases():
    rank, whole = dist.get_rank(), torch.arange(12.0).reshape(4, 3)
    shards, other = (
        distribute_tensor(t, mesh(), [Shard(0)]) for t in (whole, whole + (whole == 11))
    )
    pt.assert_ranks_in_sync({"w": whole, "shards": shards, "step": 3})
    for alike in (whole, shards.clone(), shards.redistribute(placements=[Replicate()])):
        pt.assert_tensors_close(shards, alike)
    drifting = DTensor.from_local(whole + rank, mesh(), [Replicate()])
    tree = {"w": whole.flip(0) if rank else whole, "same": whole, "step": rank, "copy": drifting}
    return {
        "sync": rejects(pt.assert_ranks_in_sync, tree | ({"extra": 1} if rank else {})),
        "shards": rejects(pt.assert_tensors_close, other, shards),
    }


def other_checks():
    for wrap in (DistributedDataParallel, sharded):

        def make_setup(wrap=wrap):
            model = wrap(maker()("cpu").model)
            return model, torch.optim.Adam(model.parameters())

        pt.run_training(make_setup, batch(), loss_fn=mse, steps=2).assert_healthy()
        pt.assert_resume_equivalent(make_setup, batch(), loss_fn=mse, steps=4)
        pt.assert_accumulation_equivalent(make_setup, batch(), loss_fn=mse)
        reference, port = (torch.manual_seed(0) and maker()("cpu").model.eval() for _ in range(2))
        model = wrap(port).eval()
        pt.check_inference_contract(model, batch()[0], devices=[])
        for options in ({}, {"isolate": True}, {"loss_fn": torch.sum}):
            pt.localize_divergence(reference, model, batch()[0], **options).raise_if_diverged()
        reference[2].bias.data += 1
        assert pt.localize_divergence(reference, model, batch()[0]).first.name == "2"


@pytest.fixture(scope="module")
def found():
    def cases():
        other_checks()
        return training_cases() | tensor_cases() | {"rank": dist.get_rank()}

    return launch(cases, timeout=300)


def test_results_come_in_rank_order_and_every_rank_gets_the_same_message(found):
    assert [result["rank"] for result in found] == [0, 1]
    assert {**found[0], "rank": 1} == found[1]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("no sync", "no sync"),
        ("ddp sum", "gradients are 2x too big"),
        ("fsdp sum", "gradients are 2x too big"),
        ("same data", "every rank is on the same data"),
        ("unreduced", "no sync"),
    ],
)
def test_planted_fault(found, case, cause):
    message = found[0][case]
    assert (
        "at step 0" in message and "0.weight: " in message and f"Likely cause: {cause}" in message
    )


def test_ranks_in_sync(found):
    assert found[0]["sync"].splitlines() == [
        "Ranks out of sync: 4 of 5 entries",
        "  tree['w']: rank(s) [1] differ from rank(s) [0]: 12/12 elements, by up to 9.000e+00",
        "  tree['step']: rank(s) [1] differ from rank(s) [0]: Value mismatch: 1 != 0",
        "  tree['copy']: rank(s) [1] differ from rank(s) [0]: 12/12 elements, by up to 1.000e+00",
        "  tree['extra']: rank(s) [1] differ from rank(s) [0]: absent on rank(s) [0]",
    ]
    assert "at index (3, 2)" in found[0]["shards"]


def test_equivalence_starts_its_own_ranks():
    assert "no sync" in rejects(equivalent, lambda model: model, backend="gloo")


def waiting_while(action, folder):
    (folder / str(os.getpid())).touch()
    dist.barrier()
    if dist.get_rank() == 1:
        action()
    dist.barrier()


def fail():
    assert dist.get_rank() == 0, "planted"


@pytest.mark.parametrize(
    ("action", "error", "texts"),
    [
        (
            fail,
            AssertionError,
            ["rank 1 failed", "test_distributed.py", "planted", "rank 0 stood at"],
        ),
        (
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            RuntimeError,
            ["rank 1 was killed by SIGKILL"],
        ),
        (lambda: time.sleep(999), TimeoutError, ["rank 0 stood at", "in barrier", "in <lambda>"]),
    ],
    ids=["assertion", "kill", "hang"],
)
def test_fault_of_one_rank_ends_all(tmp_path, action, error, texts):
    with pytest.raises(error) as caught:
        launch(waiting_while, action, tmp_path, timeout=30 if error is TimeoutError else 120)
    assert all(text in str(caught.value) for text in texts)
    assert [Path("/proc", file.name).exists() for file in tmp_path.iterdir()] == [False, False]


def test_under_torchrun(tmp_path):
    (tmp_path / "job.py").write_text("""
import os, pytest, pytest_torch, torch.distributed as dist
assert pytest_torch.run_distributed(os.getpid, backend="gloo")[dist.get_rank()] == os.getpid()
with pytest.raises(RuntimeError, match="rank 0 raised"):
    pytest_torch.run_distributed(lambda: 1 / dist.get_rank())
dist.barrier()
dist.destroy_process_group()
""")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, tmp_path / "job.py"], check=True, env=environment, timeout=200)


@pytest.mark.gpu
def test_nccl():
    if not torch.cuda.is_available():
        pytest.skip("no cuda device")

    def work():
        pt.assert_ranks_in_sync(nn.LayerNorm(2).cuda())
        return dist.get_backend()

    assert pt.run_distributed(work, world_size=1) == ["nccl"]
