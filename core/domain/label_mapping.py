"""Mapping the values of a label field to grades. Standard library only."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ..errors import InputError
from .agency_codes import COPERNICUS, UNOSAT, UNOSAT_OTHER_CLASSES
from .grades import DESTROYED, GRADES, MAJOR, MINOR, NO_DAMAGE, SCALE

CandidateGrades = tuple[str, ...]  # The grades that a value allows. Empty if the value is not a label.

INTACT = (NO_DAMAGE.name, MINOR.name)
UNOSAT_FIELD = re.compile(r"main_?d|unosat|damage_site", re.IGNORECASE)
# An underscore, punctuation between two words, or a full stop after the last word.
WORD_SEPARATOR = re.compile(r"_|(?<=[^\W\d])(?:[\s,./\u2010-\u2015-]+(?=[^\W\d])|\.$)")
MAX_LISTED_VALUES = 12


def normalize_label(value: object) -> str:
    """Remove letter case, accents and word separators. Signs and symbols stay, and 1.0 becomes 1."""
    text = unicodedata.normalize("NFKD", _to_text(value)).casefold().replace("\N{MINUS SIGN}", "-")
    text = "".join(character for character in text if not unicodedata.combining(character))
    text = re.sub(r"^(-?\d+)[.,]0*$|^nan$", r"\1", text)
    return " ".join(WORD_SEPARATOR.sub(" ", text).split())


def _to_text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _get_candidates(name: str) -> CandidateGrades:
    return (name,) if name in [grade.name for grade in SCALE] else ()


# Copernicus's "Damaged" is listed for minor and then for major, which takes precedence.
CANDIDATES_BY_LABEL: dict[str, CandidateGrades] = {
    **{normalize_label(grade.name): _get_candidates(grade.name) for grade in GRADES},
    **{normalize_label(label): _get_candidates(name) for name, label in COPERNICUS.items()},
    **{normalize_label(label): _get_candidates(name) for name, (_, label) in UNOSAT.items()},
    **{normalize_label(label): candidates for label, candidates in UNOSAT_OTHER_CLASSES.values()},
    **dict.fromkeys(["undamaged", "not affected"], (NO_DAMAGE.name,)),
    **dict.fromkeys(
        ["minor damage", "moderate", "moderately damaged", "negligible to slight damage"], (MINOR.name,)
    ),
    **dict.fromkeys(["major damage", "severe", "severely damaged", "highly damaged"], (MAJOR.name,)),
    **dict.fromkeys(["completely destroyed"], (DESTROYED.name,)),
    **dict.fromkeys(
        ["", "-", "?", "ignore", "unknown", "possible", "un classified", "not analysed", "not applicable"], ()
    ),
    "intact": INTACT,
}
UNOSAT_CODES = {str(code): _get_candidates(name) for name, (code, _) in UNOSAT.items()}


def read_grades(values: Sequence[object], field: str, mapping: str | None) -> list[CandidateGrades]:
    """Return the candidate grades of each of `values`.

    Args:
        values: The values of the label field.
        field: The field's name, which may identify UNOSAT's codes.
        mapping: The value of --label-map: `unosat`, or pairs such as `1=minor,2=major`.

    Raises:
        InputError: `mapping` is invalid, or a value has no mapping.
    """
    counts = Counter(map(_to_text, values))
    labels = {text: normalize_label(text) for text in counts}
    codes = {label for label in labels.values() if label.isdecimal()}
    defaults = dict(CANDIDATES_BY_LABEL)
    # Elsewhere 1 is no damage, and UNOSAT's 1 is destroyed, so bare numbers need evidence or a mapping.
    if (
        normalize_label(mapping) == "unosat"
        or UNOSAT_FIELD.search(field)
        or ("6" in codes and codes <= set(UNOSAT_CODES) and field != "code")
    ):
        defaults |= UNOSAT_CODES | {
            str(code): candidates for code, (_, candidates) in UNOSAT_OTHER_CLASSES.items()
        }
    pairs = []
    if normalize_label(mapping) not in ("", "unosat", "copernicus"):
        pairs = list(map(_parse_pair, filter(str.strip, re.split(r"[,;\n]", mapping or ""))))
    candidates_by_text = {}
    for text, label in labels.items():
        # An exact match comes first, so that `d` and `D` can have different grades.
        matches = {candidates for value, candidates in pairs if value == text} or {
            candidates for value, candidates in pairs if normalize_label(value) == label
        }
        if len(matches) > 1:
            raise InputError(f"--label-map gives the value '{text}' several grades. Give it one.")
        if matches or label in defaults:
            candidates_by_text[text] = matches.pop() if matches else defaults[label]
    if unknown := Counter({text: count for text, count in counts.items() if text not in candidates_by_text}):
        value_list = ", ".join(
            f"'{value}' ({count:,})" for value, count in unknown.most_common(MAX_LISTED_VALUES)
        )
        raise InputError(
            f"These values of '{field}' are not understood: {value_list}. Map them with --label-map, as "
            f"in {next(iter(unknown))}=destroyed, or give unosat for UNOSAT's codes."
        )
    return [candidates_by_text[_to_text(value)] for value in values]


def _parse_pair(text: str) -> tuple[str, CandidateGrades]:
    value, separator, grade = text.rpartition("=")
    if not separator or normalize_label(grade) not in CANDIDATES_BY_LABEL:
        choices = ", ".join([*(grade.name for grade in SCALE), "intact", "ignore"])
        raise InputError(f"'{text.strip()}' is no mapping. Write VALUE=GRADE, with one of: {choices}.")
    return value.strip(), CANDIDATES_BY_LABEL[normalize_label(grade)]
