"""Users' text in a figure: never read as mathematics, and never drawn as empty boxes."""

import contextlib
import contextvars
import functools
import re
from collections.abc import Iterable, Iterator

import matplotlib
from matplotlib import font_manager

# For each run of characters that no installed font has, the number that stands for it.
_STAND_INS = contextvars.ContextVar[dict[str, str]]("stand_ins")


def as_text(text: str) -> str:
    stand_ins = _STAND_INS.get({})
    if stand_ins:
        longest_first = "|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True)))
        text = re.sub(longest_first, lambda match: stand_ins[match[0]], text)
    return text.replace("$", r"\$")


@contextlib.contextmanager
def lettering(texts: Iterable[str]) -> Iterator[dict[str, str]]:
    """Draws with any installed font that `texts` need. Yields stand-ins where there is none."""
    text = " ".join(texts)
    usual = font_manager.findfont(font_manager.FontProperties())
    missing, families = {c for c in text if c.isprintable()} - _characters(usual), []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # The last resort has a box for every character.
        if missing and font.style == "normal" and "Last Resort" not in font.name:
            found = missing & _characters(font.fname)
            if found:
                families.append(font.name)
                missing -= found
    runs = re.findall(f"[{re.escape(''.join(missing))}]+", text) if missing else []
    stand_ins = {run: f"[{index}]" for index, run in enumerate(dict.fromkeys(runs), 1)}
    token = _STAND_INS.set(stand_ins)
    try:
        with matplotlib.rc_context({"font.family": matplotlib.rcParams["font.family"] + families}):
            yield stand_ins
    finally:
        _STAND_INS.reset(token)


@functools.cache
def _characters(font: str) -> frozenset[str]:
    return frozenset(map(chr, font_manager.get_font(font).get_charmap()))
