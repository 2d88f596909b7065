"""The task against transformers' and PEFT's own ways of running the same model."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.task import Records
from rescind.algorithms.evaluation.metrics import measure_utility
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.transcription.audio import decode_clip
from rescind.algorithms.models.transcription.decoder import greedy
from rescind.algorithms.models.transcription.task import Transcribe
from rescind.algorithms.models.transcription.whisper import AdaptedWhisper, load_whisper
from rescind.domain.errors import InputError, Refusal
from support.federations import Trained, params_with
from support.speech import TRANSCRIBE, clip_file, spoken, tiny_whisper, tone


def fitted(**overrides):
    tiny_whisper()
    return Transcribe.fit(params_with(TRANSCRIBE | overrides), None)


def encoded(task, rows, cache=None):
    return Records(task.encode(rows, cache or FeatureCache()), torch.arange(len(rows)), torch.arange(len(rows)))


@pytest.fixture(scope="module")
def rows():
    return spoken(30)


@pytest.fixture(scope="module", params=[True, False], ids=["both factors", "frozen A"])
def model(request):
    task = fitted(**{"model.speech.train_a": request.param, "model.speech.language": "de"})
    noise = torch.randn(task.layout.size, generator=torch.Generator().manual_seed(0))
    return Model(task, task.initial_weights(0) + 0.1 * noise)


@pytest.fixture(scope="module")
def oracle(model, rows, tmp_path_factory):
    """The exported adapter as PEFT loads it, the tokenizer, and its encoder's output in this machine's precision."""
    from peft import PeftModel
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model.save(folder := tmp_path_factory.mktemp("model"))
    base = WhisperForConditionalGeneration.from_pretrained(tiny_whisper())
    processor = WhisperProcessor.from_pretrained(tiny_whisper(), language="de", task="transcribe")
    waves = [decode_clip(clip, 16_000) for clip in rows["audio"].to_pylist()]
    features = processor.feature_extractor(waves, sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad(), Hardware.named("cpu").autocast():
        states = torch.cat([base.model.encoder(clip[None]).last_hidden_state for clip in features]).float()
    return PeftModel.from_pretrained(base, folder / "adapter").eval(), processor.tokenizer, states


def test_logits_and_losses_are_those_of_transformers(model, rows, oracle):
    theirs, tokenizer, states = oracle
    batch = encoded(model.task, rows.slice(0, 6))
    logits, real = model.task.logits(model.weights, batch)
    losses = model.task.losses(model.weights, batch)
    prompt = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"])
    for row, text in enumerate(rows["text"].to_pylist()[:6]):
        said = tokenizer.encode(" " + text, add_special_tokens=False)
        labels = torch.tensor([[-100] * 3 + said + [tokenizer.eos_token_id]])
        output = theirs(
            encoder_outputs=(states[row][None],), decoder_input_ids=torch.tensor([prompt + said]), labels=labels
        )
        assert_close(logits[row][real[row]], output.logits[0, 3:], atol=1e-4, rtol=1e-4)
        assert_close(losses[row], output.loss)
    assert not real.all()


def test_transcripts_are_those_of_transformers_greedy_search(model, rows, oracle):
    from transformers.modeling_outputs import BaseModelOutput

    theirs, tokenizer, states = oracle
    written = theirs.generate(
        encoder_outputs=BaseModelOutput(states), language="de", task="transcribe", max_new_tokens=16
    )
    expected = [text.strip() for text in tokenizer.batch_decode(written, skip_special_tokens=True)]
    assert model.task.predict(model.weights, rows)["prediction"] == expected
    assert len({len(text) for text in expected}) > 1, "Some clips should end by themselves."


def test_clips_that_leave_the_batch_change_nothing_for_the_others(model, rows):
    whisper, states = model.task._whisper(), encoded(model.task, rows)["state"]
    caps = torch.arange(len(states)) * 7 % 16 + 1
    with whisper.adapted(model.task.factors(model.weights)) as adapted:
        alone = [greedy(adapted, whisper.vocabulary, states[[row]], caps[[row]])[0] for row in range(len(states))]
        assert greedy(adapted, whisper.vocabulary, states, caps) == alone


def test_the_cache_changes_nothing_and_spares_the_encoder(model, rows, tmp_path, monkeypatch):
    fresh, cache = encoded(model.task, rows), FeatureCache(tmp_path)
    encoded(model.task, rows.slice(3, 5), cache)
    assert_close(encoded(model.task, rows, cache).tensors, fresh.tensors, atol=0, rtol=0)
    monkeypatch.setattr(AdaptedWhisper, "_encoded", None)
    assert_close(encoded(model.task, rows, cache).tensors, fresh.tensors, atol=0, rtol=0)


def test_a_clip_is_assessed_alike_in_any_company(model, rows):
    together = model.task.assess(model.weights, encoded(model.task, rows))
    alone = model.task.assess(model.weights, encoded(model.task, rows.slice(4, 1)))
    assert_close(alone.losses, together.losses[4:5])
    assert_close(alone.metrics, {name: values[4:5] for name, values in together.metrics.items()})
    assert len(model.task.assess(model.weights, encoded(model.task, rows.slice(0, 0))).losses) == 0


def test_english_is_cut_off_by_the_length_of_its_clip(rows, monkeypatch):
    monkeypatch.setattr("rescind.algorithms.models.transcription.vocabulary._SPARE_TOKENS", 0)
    task = fitted()
    texts = task.predict(task.initial_weights(0), rows)["prediction"]
    # The clips last 0.3 and 0.6 seconds in turn, and a token is one letter.
    assert (max(map(len, texts[::2])), max(map(len, texts[1::2]))) == (3, 6)


def test_a_target_is_plain_text_whatever_it_looks_like():
    vocabulary = fitted()._whisper().vocabulary
    for given, read in {"CAB  FED\n": "cab fed", "Cab, né": "Cab, né", "a<|en|>": "a<|en|>", "": ""}.items():
        assert vocabulary.text(vocabulary.tokens(given)) == read


def test_federated_training_lowers_the_loss_and_the_error_rate(tmp_path):
    settings = {"federation.rounds": 12, "federation.batch_size": 8, "erase.methods": []}
    trained = Trained(spoken(), params_with(TRANSCRIBE | settings), tmp_path)
    model, test = trained.model, trained.federation.server.records(trained.model.task, Part.TEST)
    start = replace(model, weights=model.task.initial_weights(0))
    assert model.task.objective(model.weights, test) < 0.7 * model.task.objective(start.weights, test)
    before, after = (measure_utility(trained.federation, measured).metrics["retain"] for measured in (start, model))
    assert after["word_errors"] < before["word_errors"]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("audio", b"RIFF", "Row 2 of column 'audio': The clip .* is damaged"),
        ("audio", None, "Row 2 of column 'audio' is empty"),
        ("audio", clip_file(tone(400, 1.1)), "Row 2 of column 'audio': The clip is longer than 1 seconds"),
        ("text", None, "Row 2 of column 'text' holds no text"),
        ("text", "cab " * 9, "Row 2 of column 'text' has 37 tokens"),
    ],
    ids=range(5),
)
def test_a_bad_row_is_named(rows, column, value, message):
    first = rows.select(["audio", "text"]).to_pylist()[0]
    with pytest.raises(InputError, match=message):
        encoded(fitted(), pa.Table.from_pylist([first, first | {column: value}]))


def test_params_that_cannot_be_served_are_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    for key, value, message in (
        ("model.backbone", None, "model.backbone is not set"),
        ("model.backbone", str(tmp_path), "is no Whisper"),
        ("model.speech.language", "dee", "Did you mean 'de'"),
        ("model.speech.blocks", 2, "decoder has 1"),
    ):
        with pytest.raises(InputError, match=message):
            fitted(**{key: value})
    with pytest.raises(Refusal, match=r"set in model\.speech"):
        fitted(**{"model.lora.rank": 4})


def test_a_backbone_that_has_changed_or_is_incomplete_is_refused(rows, tmp_path):
    folder = shutil.copytree(tiny_whisper(), tmp_path / "whisper")
    task, tensors = fitted(**{"model.backbone": str(folder)}), load_file(folder / "model.safetensors")
    name = "model.decoder.layer_norm.bias"
    others = {key: tensor.clone() for key, tensor in tensors.items() if key != name}
    for saved, message in (({**others, name: tensors[name] + 1}, "no longer has"), (others, f"lacks {name}")):
        save_file(saved, folder / "model.safetensors", {"format": "pt"})
        load_whisper.cache_clear()
        with pytest.raises(InputError, match=message):
            task.predict(task.initial_weights(0), rows)
