"""Gates the release of a sentiment classifier on the 40 reviews beside this file.

The reviews are model-written and model-labelled. To record the baseline again, run
``pytest examples/release_gate --torch-update-metrics``.
"""

import copy
import csv
from pathlib import Path

import pytest
import torch

from pytest_torch import PerfStore, check_metrics, evaluate_detailed

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
STORE = PerfStore(Path(__file__).with_name("baselines.json"))


@pytest.fixture(scope="module")
def classifier(model_loader):
    return model_loader.hf(NAME, auto_class="AutoModelForSequenceClassification")


@pytest.fixture(scope="module")
def reviews(model_loader):
    with Path(__file__).with_name("reviews.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    texts = [row["text"] for row in rows]
    tokens = model_loader.hf_tokenizer(NAME)(texts, padding=True, return_tensors="pt")
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    return [(inputs, torch.tensor([int(row["positive"]) for row in rows]))]


def accuracy(output, batch):
    return output.logits.argmax(-1) == batch[1]


def gate(model, reviews, update=False):
    found = evaluate_detailed(model, reviews, {"accuracy": accuracy}, context={"data": "reviews"})
    return check_metrics(STORE, "sentiment", found, update=update, strict=True)


def test_the_release_is_no_worse(classifier, reviews, pytestconfig):
    gate(classifier, reviews, update=pytestconfig.getoption("--torch-update-metrics"))


def test_a_damaged_copy_is_stopped(classifier, reviews):
    damaged = copy.deepcopy(classifier)
    weight = damaged.pre_classifier.weight
    weight.data = weight.data.T.contiguous()  # A converter's classic mistake.
    with pytest.raises(AssertionError, match="Metric regression in 'sentiment'") as caught:
        gate(damaged, reviews)
    print(caught.value)
