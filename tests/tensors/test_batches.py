"""make_batch."""

import pytest
import torch


@pytest.mark.parametrize("padding", ["left", "right"])
def test_tokens(make_batch, padding):
    batch = make_batch.tokens(5, 8, vocab_size=4, padding=padding, pad_token_id=2, labels="lm")
    ids, real = batch["input_ids"], batch["attention_mask"].bool()
    assert real.sum(1)[[0, -1]].tolist() == [8, 4] and real[:, -(padding == "left")].all()
    assert torch.equal(ids != 2, real) and ids.unique().tolist() == [0, 1, 2, 3]
    assert torch.equal(batch["labels"], ids.where(real, -100))


def test_order_of_draws(make_batch, torch_seed):
    generator = torch.Generator().manual_seed(torch_seed)
    lengths = torch.randint(3, 7, (4,), generator=generator)
    ids = torch.randint(0, 999, (4, 6), generator=generator) + 1
    batch = make_batch.tokens(4, 6, labels=3, token_type_ids=True)
    assert batch["attention_mask"].sum(1).tolist() == [6, *lengths[1:3].tolist(), 3]
    assert torch.equal(batch["input_ids"][0].cpu(), ids[0])
    assert torch.equal(batch["labels"].cpu(), torch.randint(3, (4,), generator=generator))
    assert not batch["token_type_ids"].any()


def test_images(make_batch):
    assert make_batch.images(2, height=8).shape == (2, 3, 8, 8)
    images, labels = make_batch.images(2, 1, 4, 6, uint8=True, layout="nhwc", labels=5)
    assert (images.shape, images.dtype, labels.shape) == ((2, 4, 6, 1), torch.uint8, (2,))


def test_loader_is_seeded(make_batch):
    def order(data):
        return list(make_batch.loader(data, 10, shuffle=True))[0]  # noqa: RUF015

    x = torch.arange(10)
    assert order({"x": x})["x"].tolist() == order((x, x))[1].tolist() != x.tolist()
    with pytest.raises(ValueError, match="one length"):
        order((x, x[1:]))
