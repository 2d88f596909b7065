"""The decoder's two uses: scoring a known text, and writing its own."""

from typing import Any

import torch
from torch import Tensor

from .vocabulary import Vocabulary


def forced_logits(model: Any, vocabulary: Vocabulary, states: Tensor, targets: Tensor, real: Tensor) -> Tensor:
    """The logits for each `real` one of the targets, given those before it: (real targets, vocabulary).

    The output layer is most of the decoder, so padding is kept away from it. Padding follows the text, which
    therefore never attends to it.
    """
    prompts = torch.tensor(vocabulary.prompt).expand(len(targets), -1)
    given = torch.cat([prompts, targets[:, :-1]], dim=1).to(model.device)
    output = model.model.decoder(input_ids=given, encoder_hidden_states=states.to(model.device), use_cache=False)
    return model.proj_out(output.last_hidden_state[:, len(vocabulary.prompt) - 1 :][real.to(model.device)])


@torch.no_grad()
def greedy(model: Any, vocabulary: Vocabulary, states: Tensor, caps: Tensor) -> list[list[int]]:
    """The tokens of transformers' greedy search, at most `caps` of them. Finished clips leave the batch."""
    written: list[list[int]] = [[] for _ in states]
    states, caps, cache = states.to(model.device), caps.to(model.device), None
    rows = torch.arange(len(states), device=model.device)
    writing = torch.ones_like(rows, dtype=torch.bool)
    given = torch.tensor(vocabulary.prompt, device=model.device).expand(len(states), -1)
    for step in range(int(caps.max())):
        # After the first step the cache stands in for the states, which then only switch the cross-attention on.
        heard = states if step == 0 else states[: len(rows)]
        output = model.model.decoder(input_ids=given, encoder_hidden_states=heard, cache=cache, use_cache=True)
        logits, cache = model.proj_out(output.last_hidden_state[:, -1]), output.cache
        logits[:, vocabulary.never + (vocabulary.never_first if step == 0 else [])] = -torch.inf
        chosen = logits.argmax(dim=1)
        writing &= chosen != vocabulary.end
        for row, token in zip(rows[writing].tolist(), chosen[writing].tolist(), strict=True):
            written[row].append(token)
        writing &= caps[rows] > step + 1
        if not writing.any():
            break
        # Leaving copies the others' cache, which costs as much as a few steps.
        if writing.float().mean() <= 2 / 3:
            cache.batch_select_indices(writing.nonzero()[:, 0])
            rows, chosen, writing = rows[writing], chosen[writing], writing[writing]
        given = chosen[:, None]
    return written
