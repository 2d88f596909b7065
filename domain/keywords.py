"""Find keywords in captions, however either is normalised."""

import re
import unicodedata
from collections.abc import Callable, Collection

from .spellings import PLAIN_MARKS

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han put no spaces between words. Korean joins particles to them.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_LETTER = rf"[^\W{_UNSPACED}]"


def keyword_matcher(keywords: Collection[str]) -> Callable[[str], bool]:
    """Whether a caption has one of the keywords as a whole word, or anywhere if its script has no spaces."""
    pattern = re.compile("|".join(_as_whole_word(_normalised(keyword)) for keyword in keywords))
    return lambda caption: pattern.search(_normalised(caption)) is not None


def _normalised(text: str) -> str:
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text.translate(PLAIN_MARKS)).casefold())
    # Folding İ leaves its dot behind, and I is the capital of ı too.
    return " ".join(folded.replace("i\u0307", "i").replace("\u0131", "i").split())


def _as_whole_word(keyword: str) -> str:
    before, after = (not re.match(f"[{_UNSPACED}]", end) for end in (keyword[:1], keyword[-1:]))
    return f"(?<!{_LETTER})" * before + re.escape(keyword) + f"(?!{_LETTER})" * after
