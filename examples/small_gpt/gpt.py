import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

Cache = Float[Tensor, "2 batch past width"]


class GPT(nn.Module):
    def __init__(self, vocabulary: int = 100, width: int = 32, context: int = 64) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.qkv, self.head = nn.Linear(width, 3 * width), nn.Linear(width, vocabulary)

    def step(
        self, ids: Int[Tensor, "batch new"], cache: Cache | None = None
    ) -> tuple[Float[Tensor, "batch new vocabulary"], Float[Tensor, "2 batch seen width"]]:
        past = 0 if cache is None else cache.shape[2]
        seen = torch.arange(past + ids.shape[1], device=ids.device)
        x = self.tokens(ids) + self.positions(seen[past:])
        query, *pair = self.qkv(x).chunk(3, -1)
        cache = torch.stack(pair) if cache is None else torch.cat([cache, torch.stack(pair)], 2)
        visible = seen <= seen[past:, None]
        mixed = nn.functional.scaled_dot_product_attention(query, *cache, attn_mask=visible)
        return self.head(x + mixed), cache

    def forward(self, ids: Int[Tensor, "batch new"]) -> Float[Tensor, "batch new vocabulary"]:
        return self.step(ids)[0]
