"""Tries `shrink_config` on the default config of every architecture that AutoModel knows.

An architecture counts if its default config runs on inferred inputs. Most are too large for real
weights, so they run on the meta device, and count too if they get as far as needing real values.
Each is tried in a forked process, with limits on time and memory. This needs Linux.
"""

from __future__ import annotations

import argparse
import copy
import multiprocessing
import os
import re
import resource
import signal
import statistics
import warnings
from collections import Counter
from multiprocessing.connection import Connection

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import harness
from pytest_torch import shrink_config
from pytest_torch._integrations.hf_inputs import NoInputs, working_inputs
from pytest_torch._integrations.tiny import from_config
from pytest_torch._tensors.batches import seeded_batches

TARGET = 0.9
SECONDS, MEMORY_BYTES = 60, 8 * 2**30
# A model that keeps more than this has not been shrunk.
MOST_PARAMETERS = 100_000_000

RUNS, FAILS, LARGE = "Shrunk, it runs", "Shrunk, it fails", "Shrunk, it is still large"
NO_INPUTS, NO_DEFAULT = "No inputs can be inferred", "The default does not run on inferred inputs"


def build(config: object, device: str) -> torch.nn.Module:
    with torch.device(device):
        return from_config(transformers.AutoModel, copy.deepcopy(config)).float()


def outcome(name: str, vocab_size: int | None) -> tuple[str, str]:
    try:
        config = transformers.AutoConfig.for_model(name)
        default = build(config, "meta")
    except Exception as error:
        return NO_DEFAULT, repr(error)
    try:
        small = shrink_config(copy.deepcopy(config), vocab_size=vocab_size)
        if (size := build(small, "meta").num_parameters()) > MOST_PARAMETERS:
            failure = LARGE, str(size)
        else:
            working_inputs(build(small, "cpu"), seeded_batches(0), batch=2)
            return RUNS, str(size)
    except Exception as error:
        failure = FAILS, repr(error)
    try:
        working_inputs(default, seeded_batches(0), batch=2)
    except NoInputs as error:
        return NO_INPUTS, repr(error)
    except Exception as error:
        if not re.search(r"\bmeta\b|data-dependent|grouped_mm|BF16", str(error), re.IGNORECASE):
            return NO_DEFAULT, repr(error)
    return failure


def limited(name: str, vocab_size: int | None, pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.alarm(SECONDS)
    pipe.send(outcome(name, vocab_size))


def survey(name: str, vocab_size: int | None) -> tuple[str, str]:
    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=limited, args=(name, vocab_size, writer)
    )
    process.start()
    writer.close()
    try:
        return reader.recv()
    except EOFError:
        return FAILS, "ran out of time or memory"
    finally:
        process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="model types (default: all)")
    parser.add_argument("--vocab-size", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    outcome("bert", None)  # Imports what every child needs.

    results = []
    for name in options.names or MODEL_MAPPING_NAMES:
        results.append(survey(name, options.vocab_size))
        print(f"{name}: {results[-1][0]}: {results[-1][1][:200]}", flush=True)
    counts = Counter(kind for kind, _ in results)
    share = counts[RUNS] / (counts[RUNS] + counts[FAILS] + counts[LARGE])
    median = statistics.median(int(size) for kind, size in results if kind == RUNS)
    rows = [[kind, str(counts[kind])] for kind in (RUNS, FAILS, LARGE, NO_INPUTS, NO_DEFAULT)]
    rows.append(["Share that runs", harness.judged(f"{share:.1%}", share >= TARGET)])
    rows.append(["Median parameters", f"{median:,.0f}"])
    harness.print_table([f"transformers {transformers.__version__}", "Architectures"], rows)


if __name__ == "__main__":
    main()
