"""The stores of baselines: damage, kills, a full disk and several writers."""

import codecs
import errno
import itertools
import json
import os
import signal

import pytest
import torch

import pytest_torch as pt

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def store(tmp_path):
    return pt.PerfStore(tmp_path / "store.json")


def record(store, value, key="k", update=True):
    found = pt.Evaluation({"m": value}, {"m": torch.full((9,), value)})
    return pt.check_metrics(store, key, found, update=update, strict=True, tolerance=9)


def forked(work):
    if not (child := os.fork()):
        try:
            work()
        finally:
            os._exit(0)
    return child


def test_layout_of_the_files(store):
    record(store, 1.0)
    stored = json.loads(text := store.path.read_text())
    assert text == json.dumps(stored, indent=2, sort_keys=True) + "\n" and stored["version"] == 1
    assert stored["entries"]["k"]["per_sample_file"] == "store/13fbd79c3d390e5d.pt"
    assert len(list(store.path.with_suffix("").iterdir())) == 1
    store.path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert record(store, 1.0, update=False).paired


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"entries": {"k', "not valid JSON"),
        ("", "not valid JSON"),
        ("<<<<<<< HEAD\n{}", "version control"),
        ("[]", "not a store"),
        ('{"entries": {}, "version": 2}', "version 2; upgrade"),
    ],
)
def test_damaged_store_is_named_and_kept(store, content, cause):
    store.path.write_text(content)
    for action in (lambda: store.get("k"), lambda: store.set("k", {}), lambda: record(store, 1.0)):
        with pytest.raises(ValueError, match=rf"store\.json.*{cause}"):
            action()
    assert store.path.read_text() == content


def test_nan_baseline_accepts_nothing(store):
    entries = {"k": {"metrics": {"m": float("nan")}}, "k|card": {"latency_ms": float("nan")}}
    store.path.write_text(json.dumps({"entries": entries, "version": 1}))
    for action in (
        lambda: record(store, 1.0, update=False),
        lambda: pt.compare_perf(store, "k", "card", 1, 1),
    ):
        with pytest.raises(ValueError, match="has nan as its"):
            action()
    assert record(store, 1.0).updated


def test_values_of_another_evaluation_are_refused(store):
    record(store, 0.95)
    (path,) = store.path.with_suffix("").iterdir()
    torch.save({"m": torch.full((9,), 0.1)}, path)
    with pytest.raises(ValueError, match="from another evaluation"):
        record(store, 0.1, update=False)
    path.unlink()
    with pytest.raises(ValueError, match="missing"):
        record(store, 0.1, update=False)


@pytest.mark.parametrize("accident", ["kill", "full disk"])
@pytest.mark.parametrize("survived", range(4))
def test_an_update_that_stops_anywhere_leaves_a_whole_entry(store, accident, survived):
    def update():
        writes, sync = itertools.count(), os.fsync

        def stopping(descriptor):
            if next(writes) < survived:
                return sync(descriptor)
            if accident == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

        os.fsync = stopping
        record(store, 2.0)

    record(store, 1.0)
    os.waitpid(forked(update), 0)
    result = record(store, 0.0, update=False)
    assert result.baseline["m"] == result.paired["m"].drop == (1 if survived < 2 else 2)
    assert record(store, 3.0).updated


def test_concurrent_writers_lose_nothing(store):
    def write(writer):
        for number in range(15):
            record(store, float(number), f"{writer} {number}")

    for child in [forked(lambda writer=writer: write(writer)) for writer in range(4)]:
        os.waitpid(child, 0)
    for writer, number in itertools.product(range(4), range(15)):
        assert record(store, 0.0 + number, f"{writer} {number}", update=False).paired["m"].drop == 0
