"""The peer: FedAvg with PEFT and transformers, which runs the whole backbone at every step.

It gets Rescind's A's, batches and captions, so that the two can be compared, and prepares each input only once.
"""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from peft import PeftModel
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from rescind.algorithms.core.task import Records
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, batches
from rescind.algorithms.federation.site import stream_of
from rescind.algorithms.models.adapters.lora import ADAPTER_FOLDER, path_of
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.retrieval.output_adapters import output_layers
from rescind.algorithms.models.retrieval.task import Retrieve
from rescind.domain import schema


class WholeBackbone:
    def __init__(
        self, backbone: str, task: Retrieve, schedule: LocalTrainingConfig, hardware: Hardware, folder: Path
    ) -> None:
        self._task, self._schedule, self._hardware = task, schedule, hardware
        self._model: Any = AutoModel.from_pretrained(backbone, dtype=torch.float32).requires_grad_(False)
        self._processor: Any = AutoImageProcessor.from_pretrained(backbone)
        self._tokenizer: Any = AutoTokenizer.from_pretrained(backbone)
        task.export(task.initial_weights(schedule.seed), folder)
        base = self._model if task.encoder.in_blocks else output_layers(task.width)
        self._adapted: Any = PeftModel.from_pretrained(base, folder / ADAPTER_FOLDER).to(hardware.device)
        self._model.to(hardware.device)
        names = [path_of(name).replace(".weight", ".default.weight") for name in task.layout.shapes]
        self._trained = [base.get_parameter(name).requires_grad_() for name in names]

    def prepared(self, rows: pa.Table) -> Records:
        """Pixels and tokens, held on the CPU. Every image must have as many captions."""
        images = [Image.open(io.BytesIO(data)).convert("RGB") for data in rows[schema.IMAGE].to_pylist()]
        length, captions = self._model.config.text_config.max_position_embeddings, rows[schema.CAPTIONS].to_pylist()
        options = {"padding": "max_length", "truncation": True, "max_length": length, "return_tensors": "pt"}
        tensors = {
            "image": self._processor(images=images, return_tensors="pt")["pixel_values"],
            "text": torch.stack([self._tokenizer(texts, **options)["input_ids"] for texts in captions]),
            "captions": torch.tensor([len(texts) for texts in captions]),
        }
        return Records(tensors, stream_of(rows, schema.RECORD_STREAM), stream_of(rows, schema.SUBJECT_STREAM))

    def train(self, weights: Tensor, clients: list[Records], rounds: int) -> Tensor:
        optimiser = torch.optim.SGD(self._trained, lr=self._schedule.learning_rate)
        for index in range(rounds):
            mean = torch.zeros_like(weights)
            for records in clients:
                torch.nn.utils.vector_to_parameters(weights.to(self._hardware.device, copy=True), self._trained)
                for batch, seed in batches(records, self._schedule, index):
                    optimiser.zero_grad()
                    self._loss(batch["image"], self._task.drawn_captions(batch, seed)).backward()
                    optimiser.step()
                trained = torch.nn.utils.parameters_to_vector(self._trained).detach().cpu()
                mean += trained * len(records) / sum(map(len, clients))
            weights = mean
        return weights

    def _loss(self, pixels: Tensor, tokens: Tensor) -> Tensor:
        with self._hardware.autocast():
            images = self._model.get_image_features(pixel_values=self._hardware.upload(pixels)).pooler_output
            texts = self._model.get_text_features(input_ids=self._hardware.upload(tokens)).pooler_output
        images, texts = normalize(images.float()), normalize(texts.float())
        if not self._task.encoder.in_blocks:
            images, texts = normalize(self._adapted.image_output(images)), normalize(self._adapted.text_output(texts))
        logits, own = self._task.lora.logit_scale * images @ texts.T, torch.arange(len(images), device=images.device)
        return (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2


def checked_difference(found: Tensor, expected: Tensor, hardware: Hardware, what: str) -> float:
    """Relative. bfloat16 keeps 8 bits, and the loss multiplies each cosine's rounding by its logit scale."""
    difference = ((found - expected).norm() / expected.norm()).item()
    if not difference < (0.15 if hardware.bfloat16 else 0.01):
        raise SystemExit(f"The two sides' {what} differ by {difference:.1%}.")
    return difference
