"""What the name of a column or an array suggests about its content. The data have the last word."""

import re
from collections.abc import Iterator, Sequence

_LABEL = re.compile(
    r"((true|test|val|gt|gold|actual|class)_?)?(labels?|targets?)(_ids?|_idx)?"
    r"|y_?(true|test|val)|(true|actual)_?(class|y)|ground_?truth"
)
# These also occur as the names of classes.
_PERHAPS_LABEL = re.compile(r"y|gt|true|truth|actual|gold|class(_?(id|idx))?")
# What pandas and R call a column that has no name of its own.
_NAMELESS = re.compile(r"|unnamed_\d+|index_level_\d+|level_0|index|rownames")
_ID = re.compile(
    r"(.*_)?(ids?|idx|index|uid|uuid)|row(_?(id|number))?|(image|sample|example)(id)?"
    r"|file(_?name)?|path"
)
_PREDICTION = re.compile(
    r"(y_?)?(pred|preds|predicted|prediction|predictions|hat)(_?(label|class))?|argmax|top_?1"
)
_CORRECT = re.compile(r"((is|was)_?)?correct|correctness|is_?right")
_CONFIDENCE = re.compile(r"(\w+_)?(conf|confidence|certainty)|(max|top)_?(prob|probability)")
_BY_PRODUCT = re.compile(
    rf"{_PREDICTION.pattern}|(is_)?correct|conf|confidence|max_?(prob|probability|logit)|entropy"
    r"|uncertainty|margin|loss|nll|(sample_)?weight|fold|split|epoch|seed|time|timestamp"
)
_SCORE_PREFIX = re.compile(
    r"(logits?|log_?probs?|probs?|proba|probability|p|scores?|\.?pred(?:ictions?)?|class)"
    r"[_ .:-]+(.+)",
    re.IGNORECASE,
)
_SCORE_SUFFIX = re.compile(r"(.+?)[_ .:-]+(logit|prob|proba|probability)", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*)(\d+)\D?")


def plain(name: str | None) -> str:
    """In lower case, with an underscore for each run of blanks and punctuation."""
    return re.sub(r"[\W_]+", "_", (name or "").casefold()).strip("_")


def is_label_name(name: str | None, *, surely: bool = False) -> bool:
    name = plain(name)
    return bool(_LABEL.fullmatch(name) or (not surely and _PERHAPS_LABEL.fullmatch(name)))


def is_nameless(name: str | None) -> bool:
    return bool(_NAMELESS.fullmatch(plain(name)))


def is_id_name(name: str | None) -> bool:
    is_id = is_nameless(name) or bool(_ID.fullmatch(plain(name)))
    return name is not None and is_id and not is_label_name(name)


def is_example_id_name(name: str | None) -> bool:
    """Whether it names one example, unlike patient_id, which several may share."""
    return plain(name) in ("id", "uid", "uuid", "example_id", "sample_id")


def is_run_name(name: str | None) -> bool:
    """Whether it names what tells several predictions of one example apart."""
    return plain(name) in ("seed", "model", "member", "method", "run", "epoch")


def is_by_product_name(name: str | None) -> bool:
    """Whether it names something that is often saved beside the scores, such as their argmax."""
    return bool(_BY_PRODUCT.fullmatch(plain(name)))


def is_prediction_name(name: str | None) -> bool:
    return bool(_PREDICTION.fullmatch(plain(name)))


def is_correct_name(name: str | None) -> bool:
    return bool(_CORRECT.fullmatch(plain(name)))


def is_confidence_name(name: str | None) -> bool:
    """Whether it names the probability of whatever was predicted."""
    return bool(_CONFIDENCE.fullmatch(plain(name)))


def split_prefix(name: str) -> tuple[str, str] | None:
    """("logit", "cat") for logit_cat and cat_logit, ("p", "3") for p3, and None for cat."""
    if match := _SCORE_SUFFIX.fullmatch(name):
        return plain(match[2]), match[1]
    match = _SCORE_PREFIX.fullmatch(name) or _NUMBERED.fullmatch(name)
    return (plain(match[1]), match[2]) if match else None


def words(name: str) -> list[str]:
    """Its words and numbers in lower case, and the signs that tell A+ from A-."""
    return re.findall(r"\d+|[^\W\d_]+|[^\w\s.:()\[\]]", name.casefold())


def listed(names: Sequence[str]) -> str:
    """On one line, and no more than eight."""
    shown = [" ".join(str(name).split())[:40] for name in names[:8]]
    return ", ".join(shown) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def stems(names: Sequence[str]) -> list[str]:
    """The names without the words that all of them start or end with: cat for p_cat and cat_p."""
    parts = [words(name) for name in names]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({own[end] for own in parts}) == 1:
            for own in parts:
                del own[end]
    return ["_".join(own) for own in parts]


def series_of(labels: Sequence[str], names: Sequence[str]) -> Iterator[dict[str, int]]:
    """Each series of `names` that has every label between one prefix and one suffix.

    The labels cat and dog find the series cat, dog, fox, and also P(cat), P(dog), P(fox).

    Yields:
        The place in `names` of each of the series' classes. A class is keyed by its label, or by
        what stands in its name if no label names it. The shortest prefix and suffix come first.
    """
    for spelling in (str.strip, str.casefold, plain):
        places = {spelling(name): place for place, name in enumerate(names)}
        wanted = {spelling(label): label for label in labels}
        if len(wanted) < len(labels) or "" in wanted:
            return
        longest = max(wanted, key=len)
        pattern = re.compile(rf"(?<!\d){re.escape(longest)}(?!\d)")
        affixes = {(x[: m.start()], x[m.end() :]) for x in places for m in pattern.finditer(x)}
        found = [
            (prefix, suffix)
            for prefix, suffix in sorted(affixes, key=lambda pair: (len("".join(pair)), pair))
            if all(prefix + label + suffix in places for label in wanted)
        ]
        for prefix, suffix in found:
            middles = {
                name.removeprefix(prefix).removesuffix(suffix): place
                for name, place in places.items()
                if name.startswith(prefix) and name.endswith(suffix)
            }
            yield {wanted.get(middle, middle): place for middle, place in middles.items()}
        if found:
            return
