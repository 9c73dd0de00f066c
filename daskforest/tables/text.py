"""The one set of rules for text that spells numbers, dates or durations.

A column's *format* is chosen at fit from all of its distinct values, and kept in the model. Later
rows are read in that format, however few they are.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.tables.columns import DATETIME, DURATION, NUMBER, TEXT, microseconds

# Missing where a number or a time is due. Among categories they are words like any other.
MISSING = r"(?i)^(|n/?a|n\.a\.|nan|nat|null|none|\\N|<NA>|[-–—?.]+|#[A-Z/0]+[!?]?)$"
FEW_VALUES = 32  # so few lose nothing as categories

PLAIN, ISO, CLOCK = "1234.5", "ISO 8601", "12:30:00"
DEFAULT_FORMATS = {NUMBER: PLAIN, DATETIME: ISO, DURATION: CLOCK}

# Each other format of numbers, and its thousands mark, decimal mark and unit.
_NUMBER_FORMATS = {
    **{f"1,234.5{unit}": (",", ".", unit) for unit in ("", "%", "$", "£", "€")},
    **{f"1.234,5{unit}": (".", ",", unit) for unit in ("", "%", "€")},
}
_DATE_FORMATS = [
    day + time
    for day in (
        *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
        *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    )
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
FORMATS = {
    **{name: kind for kind, name in DEFAULT_FORMATS.items()},
    **dict.fromkeys(_NUMBER_FORMATS, NUMBER),
    **dict.fromkeys(_DATE_FORMATS, DATETIME),
}

_PLAIN_NUMBER = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# What a value must look like for some formats to be worth trying.
_SHAPES = {
    r"(?i)^([-+−$£€%.,\d\s]+(e[-+]?\d+)?|[-+]?inf|[-+]?infinity|true|false)$": [
        PLAIN,
        *_NUMBER_FORMATS,
    ],
    r"^\d{4}(-\d\d|[-/]\d\d?[-/]\d\d?([T ].+)?)$": [ISO],
    r"^(\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]|[A-Za-z]{3,9} \d\d?, )\d\d": _DATE_FORMATS,
    r"^(-?\d+ days?,? \+?)?(\d\d?:[0-5]\d|\d+:[0-5]\d:[0-5]\d(\.\d+)?)$": [CLOCK],
}
_NOT_A_WORD = r"(?i)[0-9０-９]|true|false"
_PROBES = 8  # values on which a format is tried before it is tried on all


def is_marker(text: pa.Array) -> pa.Array:
    """Whether each value stands for a missing one."""
    return pc.match_substring_regex(pc.utf8_trim_whitespace(text), MISSING).fill_null(True)


def _cleaned(text: pa.Array) -> pa.Array:
    """Without outer spaces, and with the full-width digits of East Asian keyboards made plain."""
    text = pc.utf8_trim_whitespace(text)
    if pc.string_is_ascii(text).false_count:
        is_wide = pc.match_substring_regex(text, "^[ -~！-～]+$")
        return pc.if_else(is_wide, pc.utf8_normalize(text, "NFKC"), text)
    return text


def kind_of_format(format: str) -> str:
    return FORMATS[format]


def choose_format(distinct: pa.Array, label: str, typed: bool = False) -> str | None:
    """The format of a column with these distinct values, or None if they are categories.

    `typed` says that nobody chose to keep the values as text, so that digits are not codes.
    Raises ValueError if the values can be read in two ways, or if all but a few can be read.
    """
    if not pc.match_substring_regex(distinct, _NOT_A_WORD).true_count:
        return None
    markers = is_marker(distinct)
    values = _cleaned(distinct.filter(pc.invert(markers)))
    readings = _try_formats(values)
    n_read = {format: np.count_nonzero(~np.isnan(read)) for format, read in readings.items()}
    if not any(n_read.values()):
        return None
    best = max(n_read, key=n_read.__getitem__)  # the first of equals, so PLAIN if that will do
    if FORMATS[best] == NUMBER:
        if _are_codes(values, readings[best], typed or markers.true_count > 0):
            return None
        if best != PLAIN and len(values) <= FEW_VALUES and not typed:
            return None  # "1,2" may as well be two answers to one question
    if n_read[best] < len(values):
        _refuse_strays(values, readings[best], FORMATS[best], label)
        return None
    for other, read in readings.items():
        if best != PLAIN and n_read[other] == len(values) and (read != readings[best]).any():
            value = values[int(np.argmax(read != readings[best]))].as_py()
            raise ValueError(
                f"Column {label} can be read in two ways: {value!r} fits both {best} and {other}. "
                f"Convert the column to {FORMATS[best]}s, or declare it categorical."
            )
    return best


def _try_formats(values: pa.Array) -> dict[str, np.ndarray]:
    with suppress(pa.ArrowInvalid):
        return {PLAIN: values.cast(pa.float64()).to_numpy()}
    readings = {}
    for shape, formats in _SHAPES.items():
        fits = pc.match_substring_regex(values, shape)
        if 2 * fits.true_count < len(values):
            continue
        shaped = values.filter(fits).sort()
        probes = shaped.take(np.linspace(0, len(shaped) - 1, _PROBES).astype(int))
        for format in formats:
            if not np.isnan(_parse(probes, format)).all():
                readings[format] = _parse(pc.if_else(fits, values, None), format)
    return readings


def _are_codes(values: pa.Array, numbers: np.ndarray, are_quantities: bool) -> bool:
    """Whether it is the spelling of these numbers that matters, and not their size."""
    read = ~np.isnan(numbers)
    values, numbers = values.filter(read), numbers[read]
    is_padded = pc.match_substring_regex(values, r"^0\d").true_count > 0
    if is_padded and not read.all():  # as in the sectors "A", "01" and "01.1"
        return True
    if len(fractions := numbers[numbers != np.floor(numbers)]):
        if len(values) > FEW_VALUES:
            return False
        spellings = values.filter(numbers != np.floor(numbers)).unique()
        return len(np.unique(fractions)) < len(spellings)  # versions 3.1 and 3.10
    too_long = (np.abs(numbers[np.isfinite(numbers)]) > 2**53).any()
    if too_long or is_padded:
        return True
    if not read.all():  # postcodes, of which some have letters, are all of one length
        return len(pc.utf8_length(values).unique()) == 1
    only_digits = pc.match_substring_regex(values, r"(?i)^(-?\d+|true|false)$")
    return only_digits.false_count == 0 and not are_quantities


def _refuse_strays(values: pa.Array, read: np.ndarray, kind: str, label: str) -> None:
    """As categories, many quantities would lose their order, and later ones would all be alike."""
    strays, known = values.filter(np.isnan(read)), read[~np.isnan(read)]
    # Codes are often digits in part, as ticket numbers are. Fractions and times seldom are codes.
    could_be_codes = kind == NUMBER and 2 * np.count_nonzero(known == np.floor(known)) > len(known)
    most_strays = max(len(known) // 20, 3) if could_be_codes else len(known)
    if len(known) > FEW_VALUES and len(strays) <= most_strays:
        raise ValueError(
            f"Column {label} holds {kind}s, but {pc.min(strays).as_py()!r} is not read as one. "
            "Correct it or make it missing, or else declare the column categorical."
        )


def read_text(text: pa.Array, format: str) -> np.ndarray:
    """The values as numbers or microseconds, NaN where missing. ValueError names any other."""
    with suppress(pa.ArrowInvalid):  # the common cases, many times faster
        if format == PLAIN:
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if format == ISO:
            return microseconds(text.cast(pa.timestamp("us")))
    found = pc.dictionary_encode(text, null_encoding="encode")
    values = _cleaned(found.dictionary)
    values = pc.if_else(is_marker(values), None, values)
    read = _parse(values, format)
    if format in _DATE_FORMATS:  # an ISO date means the same everywhere
        read = np.where(np.isnan(read), _parse(values, ISO), read)
    if len(strays := values.filter(np.isnan(read)).drop_null()):
        raise ValueError(f"{strays[0].as_py()!r} is not of the form {format}")
    return read[found.indices.to_numpy()]


def _parse(values: pa.Array, format: str) -> np.ndarray:
    """NaN where a value is not in the format."""
    if FORMATS[format] == NUMBER:
        return _parse_numbers(values.cast(TEXT), format)
    if format == CLOCK:
        with_seconds = pc.replace_substring_regex(values, r"^(\d\d?:\d\d)$", r"\1:00")
        return microseconds(pa.array(pd.to_timedelta(with_seconds.to_pandas(), errors="coerce")))
    dates = _where_matches(values, r"\d").to_pandas()  # pandas would read "today"
    pattern = "ISO8601" if format == ISO else format
    return microseconds(pa.array(pd.to_datetime(dates, format=pattern, utc=True, errors="coerce")))


def _parse_numbers(values: pa.Array, format: str) -> np.ndarray:
    values = pc.replace_substring(pc.replace_substring_regex(values, r"^\+", ""), "−", "-")
    if format == PLAIN:
        for word, digit in (("false", "0"), ("true", "1")):  # Dask makes text of some booleans
            values = pc.replace_substring_regex(values, f"(?i)^{word}$", digit)
    else:
        thousands, point, unit = _NUMBER_FORMATS[format]
        if unit:
            values = pc.replace_substring_regex(values, rf"^(-?)[{unit}]\pZ?|\pZ?[{unit}]$", r"\1")
        whole = rf"[1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*"
        values = _where_matches(values, rf"^-?({whole})([{point}]\d+)?$")
        values = pc.replace_substring(pc.replace_substring(values, thousands, ""), point, ".")
    return _where_matches(values, _PLAIN_NUMBER).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _where_matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(values, pattern), values, None)
