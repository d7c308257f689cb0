"""What the name of a column or an array says about its content."""

import re

_LABEL = re.compile(
    r"((true|test|val|gt|gold|actual|class)_?)?(labels?|targets?)(_id|_idx)?"
    r"|y_?(true|test|val)|(true|actual)_?(class|y)|ground_?truth"
)
# These also occur as the names of classes.
_PERHAPS_LABEL = re.compile(r"y|gt|true|truth|actual|gold|class(_?(id|idx))?")
_ID = re.compile(
    r"|unnamed_\d+|index_level_\d+|level_0|(.*_)?(id|idx|index|uid|uuid)"
    r"|row(_?(id|number))?|(image|sample|example)(id)?|file(_?name)?|path"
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
    r"(logits?|log_?probs?|probs?|proba|probability|p|scores?|\.?pred|class)[_ .:-]+(.+)",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(\D*)(\d+)\D?")


def is_label_name(name: str, *, surely: bool = False) -> bool:
    name = _plain(name)
    return bool(_LABEL.fullmatch(name) or (not surely and _PERHAPS_LABEL.fullmatch(name)))


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(_plain(name))) and not is_label_name(name)


def is_by_product_name(name: str) -> bool:
    """Whether it names something that is often saved beside the scores, such as their argmax."""
    return bool(_BY_PRODUCT.fullmatch(_plain(name)))


def is_prediction_name(name: str | None) -> bool:
    return bool(_PREDICTION.fullmatch(_plain(name or "")))


def is_correct_name(name: str | None) -> bool:
    return bool(_CORRECT.fullmatch(_plain(name or "")))


def is_confidence_name(name: str | None) -> bool:
    """Whether it names the probability of whatever was predicted."""
    return bool(_CONFIDENCE.fullmatch(_plain(name or "")))


def split_prefix(name: str) -> tuple[str, str] | None:
    """("logit", "cat") for logit_cat, ("p", "3") for p3, and None for cat."""
    match = _SCORE_PREFIX.fullmatch(name) or _NUMBERED.fullmatch(name)
    return (_plain(match[1]), match[2]) if match else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
