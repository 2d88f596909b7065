"""The training loss, and each record's standing against a fixed gallery."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...core.task import Assessment

RANKS = (1, 5, 10)
TIE = 5e-5
"""Cosines this close are tied: two float32 products of the same vectors can differ by 2e-5."""
_SCORES_PER_CHUNK = 2**22


@dataclass(frozen=True)
class Embedded:
    """Unit embeddings: one image for each record, and its captions one after another."""

    images: Tensor
    texts: Tensor
    counts: Tensor
    image_keys: Tensor


def in_batch_losses(images: Tensor, texts: Tensor, image_keys: Tensor, scale: float) -> Tensor:
    """CLIP's loss for each pair: the mean of its row's and its column's cross-entropy. The lengths do not matter."""
    logits = in_batch_logits(images, texts, image_keys, scale)
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal() / 2


def in_batch_logits(images: Tensor, texts: Tensor, image_keys: Tensor, scale: float) -> Tensor:
    """The logits, (images, texts). Another pair with the same image is no rival."""
    same_image = (image_keys[:, None] == image_keys).fill_diagonal_(False)
    # Scaling the small matrix of products is much cheaper to differentiate than normalising the embeddings.
    image_scales, text_scales = ((vectors * vectors).sum(1).rsqrt() for vectors in (images, texts))
    return (images @ texts.T * torch.outer(scale * image_scales, text_scales)).masked_fill(same_image, -torch.inf)


def mean_loss_gradients(images: Tensor, texts: Tensor, image_keys: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The gradients of the mean of `in_batch_losses`, by the images and by the texts."""
    same_image = (image_keys[:, None] == image_keys).fill_diagonal_(False)
    image_squares, text_squares = ((vectors * vectors).sum(1) for vectors in (images, texts))
    scales = torch.outer(scale * image_squares.rsqrt(), text_squares.rsqrt())
    logits = (images @ texts.T).mul_(scales)
    rivals = logits.masked_fill(same_image, -torch.inf)
    by_logit = rivals.softmax(0).add_(rivals.softmax(1))
    by_logit.diagonal().sub_(2)
    by_logit /= 2 * len(images)
    # A vector acts through its products with the other side, and through its own length.
    by_product, by_length = by_logit * scales, by_logit * logits
    return (
        (images * (by_length.sum(1) / -image_squares)[:, None]).addmm_(by_product, texts),
        (texts * (by_length.sum(0) / -text_squares)[:, None]).addmm_(by_product.T, images),
    )


def against_gallery(queries: Embedded, gallery: Embedded, scale: float) -> Assessment:
    """Rank each record's own partner among the gallery's other images, and among their captions."""
    owner = torch.repeat_interleave(queries.counts)
    own = (queries.images[owner] * queries.texts).sum(1)

    def over_captions(values: Tensor, reduction: str) -> Tensor:
        return torch.zeros(len(queries.counts)).scatter_reduce(0, owner, values, reduction, include_self=False)

    # An image that the gallery lists twice is one rival.
    image_keys, slot = gallery.image_keys.unique(return_inverse=True)
    distinct = gallery.images[slot.argsort(stable=True)[slot.bincount().cumsum(0) - 1]]
    caption_keys = gallery.image_keys.repeat_interleave(gallery.counts)

    images_ahead, image_mass, best_image = _rivals(
        queries.texts, queries.image_keys[owner], own, distinct, image_keys, scale
    )
    captions_ahead, caption_mass, best_caption = _rivals(
        queries.images, queries.image_keys, over_captions(own, "amax"), gallery.texts, caption_keys, scale
    )
    losses = (softplus(image_mass - scale * own) + softplus(caption_mass[owner] - scale * own)) / 2
    metrics = {f"text_to_image_r{k}": over_captions((images_ahead < k).float(), "mean") for k in RANKS}
    metrics |= {f"image_to_text_r{k}": (captions_ahead < k).float() for k in RANKS}
    margins = over_captions(own - (best_image + best_caption[owner]) / 2, "mean")
    ranks = (over_captions(images_ahead.float().log1p(), "mean") + captions_ahead.float().log1p()) / 2
    return Assessment(over_captions(losses, "mean"), metrics, over_captions(own, "mean"), margins, ranks)


def _rivals(
    queries: Tensor, query_keys: Tensor, own: Tensor, bank: Tensor, bank_keys: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Of other images' items, for each query: how many reach its best match, their log-sum-exp and their top cosine."""
    ahead, mass, top = [], [], []
    size = max(1, _SCORES_PER_CHUNK // len(bank))
    for vectors, keys, best in zip(queries.split(size), query_keys.split(size), own.split(size), strict=True):
        scores = vectors @ bank.T
        matches = keys[:, None] == bank_keys
        best = torch.maximum(best, scores.masked_fill(~matches, -torch.inf).amax(1))
        # Written so that a NaN on either side counts against the query.
        ahead.append((~(matches | (scores < best[:, None] - TIE))).sum(1))
        top.append(scores.masked_fill_(matches, -torch.inf).amax(1))
        mass.append(scores.mul_(scale).logsumexp(1))
    return torch.cat(ahead), torch.cat(mass), torch.cat(top)
