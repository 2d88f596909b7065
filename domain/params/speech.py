"""The language and adapters of the `transcribe` task."""

from dataclasses import dataclass

from .setting import Section, setting


@dataclass(frozen=True)
class SpeechParams(Section):
    language: str = setting("en", "What is spoken, by Whisper's code for it.")
    blocks: int = setting(2, "The decoder's first blocks get an adapter, on their cross-attention's output.", ge=1)
    rank: int = setting(8, "Rank of each adapter.", ge=1, le=1024)
    train_a: bool = setting(True, "Train A as well as B. false makes FedAvg's mean exact, and suppression harder.")
