import pytest

from rescind.algorithms.models.transcription.word_error_rate import normaliser_for, word_metrics


def scored(reference, transcript, language="en"):
    metrics = word_metrics([reference], [transcript], normaliser_for(language, {"colour": "color"}))
    return [metrics[name].item() for name in ("word_accuracy", "words_recovered", "word_errors", "words")]


@pytest.mark.parametrize(
    ("reference", "transcript", "expected"),
    [
        ("MISTER GREY DID NOT SEE TWENTY COLOUR PLATES", " Mr. Grey didn't see 20 color plates!", [1, 1, 0, 8]),
        ("red green blue pink", "red grey blue", [0.5, 0.5, 2, 4]),
        ("red green", "", [0, 0, 2, 2]),
        ("red green", "red green red green red green", [0, 1, 4, 2]),
        ("[noise]", "", [1, 1, 0, 0]),
        ("[noise]", "red", [0, 1, 1, 0]),
    ],
)
def test_english_by_hand(reference, transcript, expected):
    assert scored(reference, transcript) == expected


def test_other_languages_keep_their_marks_and_some_are_scored_by_character():
    assert scored("Die STRASSE, schön!", "die Straße schon", "de") == pytest.approx([2 / 3, 2 / 3, 1, 3])
    assert scored("किताब", "कातिब", "hi") == [0, 0, 1, 1]
    assert scored("今天下雨。", "今天下雪", "zh") == [0.75, 0.75, 1, 4]
