"""Tell identifiers and dates from categories and measurements, by their names and values."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from partita.encoding.column import FEW_VALUES

SMALLEST_CODE = 10_000
_FEWEST = 10  # Values, below which it says little that they seldom repeat.
_FEW_VISITS, _MOST_VISITS = 5, 50
_LONGEST_LIST = 300  # Of familiar categories, such as the countries.
_MOST_READ = 300

# These match a column's name, as lower-case words.
_PERSON = (
    "(patient|customer|cust|client|user|member|person|participant|respondent|employee|student"
    "|doctor|physician|author|owner|donor|contact|guest|passenger|driver|resident|login)"
)
_RECORD = (
    "(subj(ect)?|account|order|invoice|ticket|case|record|serial|visit|session|card|policy|passport"
    "|transaction|ref|reference|(tele)?phone|tel|mobile|fax|household|hh|sample|row)"
)
_NUMBER = " ?(id|no|nr|nbr|num|number|code|key)"
_OF_PERSON = re.compile(rf"(.* )?({_PERSON}({_NUMBER}| ?name)|(first|last|full|sur) ?name|mrn|ssn)")
_OF_RECORD = re.compile(
    rf"n[or]|unnamed 0|(id|date) .*|(.* )?({_RECORD}{_NUMBER}|[epu]?id ?\d?|[gu]uid|identifier|hash"
    r"|e ?mail|isbn|iban|(?<!to )date|dob|timestamp)"
)
# These also name counts ("passenger"), amounts ("account") and kinds ("order").
_MAYBE_PERSON = re.compile(f"{_PERSON}|name")
_MAYBE_RECORD = re.compile(f"{_RECORD}|index|(.* )?address")
_OF_CATEGORY = re.compile(
    r"\b(country|nation(ality)?|state|province|region|county|city|district|zone|language|currency"
    r"|type|kind|category|class|group|label|product|item|brand|model|species|occupation|job"
    r"|diagnosis|origin|destination|team|department|town|place|location|neighbou?rhood|site|station"
    r"|airport|make|breed|variety|genus|genre|colou?r|gene|tissue|line|well|stimulus|word|drug|sku"
    r"|condition|treatment|industry|sector|time|minute|hour|day|week)s?( name| code| \d+| of .*)?$"
)
_OF_QUANTITY = re.compile(
    r"\b(age|year|price|cost|amount|total|count|population|pop|revenue|sales|income|salary|wage"
    r"|value|balance|budget|gdp|size|bytes|weight|area|volume|score|view|distance|fee|rent|mileage"
    r"|height|length|dose|temperature|pressure|duration|read)s?\b(?! ?(id|no|nr|key)$)"
)
# These match a cell.
_YEAR, _MONTH, _DAY = r"(1[89]|2[01])\d\d", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    "((jan|feb)(r?uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|oct(ober)?"
    r"|(sept?|nov|dec)(ember)?)\.?"
)
_NTH = r"\d\d?(st|nd|rd|th)?"
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?(
        ([0-3]?\d[-/](0?\d|1[0-2]) | (0?\d|1[0-2])[-/][0-3]\d)[-/]\d\d(\d\d)?
        | \d\d[-/.]{_MONTH}[-/.]{_DAY} | {_DAY}\.{_MONTH}\.\d\d | \d\d?\.\ ?\d\d?\.\ ?{_YEAR}
        | ([0-3]?\d{_MONTH} | [01]?\d{_DAY})(19|20)\d\d
        | {_YEAR}[-/.年]\d\d?[-/.月]\d\d?日? | {_YEAR}{_MONTH}({_DAY}(\d{{6}})?)?
        | {_YEAR}[-/]{_MONTH} | {_MONTH}/{_YEAR} | {_YEAR}[-\ ]?(q[1-4]|w\d\d)
        | (({_NTH}|{_YEAR})[-/.\ ]*)?{_MONTH_NAME}[-/\ ]*({_NTH}[-/,\ ]+)?\d{{2,4}}
        | {_NTH}[-\ ]{_MONTH_NAME} | {_MONTH_NAME}\ {_NTH}
        | \d\d?\.?\ (de\ )?[^\W\d]{{3,10}}\.?\ (de\ )?{_YEAR}
    )((t|,?\ |\ at\ )\d\d?([:.]?\d\d|\ ?[ap]m).*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_CONTACT = re.compile(
    r".*\w@[\w-]+\.\w.*|\+\d[\d ()-]{8,}|\(?\d{2,4}\)?[ .-]\d{2,4}[ .-]\d{4}|\d+(\.\d+){3}"
)
_LONG_CODE = re.compile(r"[^\W\d]+[ #-]?\d{3,}|-?\d{5,}|@\w+")
# Any long list of countries or of states has some of these.
_PLACE = re.compile(
    "afghanistan|albania|algeria|argentina|australia|austria|bangladesh|belgium|brazil|canada|chile"
    "|china|colombia|denmark|egypt|ethiopia|finland|france|germany|ghana|greece|india|indonesia"
    "|italy|japan|kenya|mexico|morocco|nigeria|norway|pakistan|peru|poland|portugal|spain|sweden"
    "|thailand|uganda|vietnam|alabama|alaska|arizona|california|colorado|florida|illinois|michigan"
    "|ohio|oregon|texas|utah|assam|bihar|gujarat|kerala|bahia|sonora|jalisco|sichuan|yunnan"
)
_SHORT = re.compile(r"[A-Z]{2,3}")
_CODE = re.compile(r"(?=.*\d)[\w #/:+-]+|https?://.+")


def is_named_like_one(title: Any) -> bool:
    """Whether the name alone makes a column worth a closer look."""
    return isinstance(title, str) and _is_named_one(_words(title), FEW_VALUES + 1, 0, True)


def _is_named_one(name: str, count: int, n_rows: int, may_be: bool) -> bool:
    of_person = _OF_PERSON.fullmatch(name) or (may_be and _MAYBE_PERSON.fullmatch(name))
    of_record = _OF_RECORD.fullmatch(name) or (may_be and _MAYBE_RECORD.fullmatch(name))
    return bool((of_person and count > 5) or (of_record and _are_many(count, n_rows)))


def _are_dates_or_contacts(texts: Sequence[str]) -> bool:
    return max(_share(_DATE.fullmatch, texts), _share(_CONTACT.fullmatch, texts)) >= 0.5


def declares_one(title: Any, texts: Sequence[str], n_rows: int) -> bool:
    """Whether labels are plainly dates, contact details, or what their name calls identifiers."""
    name = _words(title)
    # Under "order" or "subject", plain words are kinds.
    may_be = not _MAYBE_RECORD.fullmatch(name) or _share(str.isalpha, texts) < 0.8
    is_named = _is_named_one(name, len(texts), n_rows, may_be)
    names_people = _MAYBE_PERSON.fullmatch(name) and _share(_is_full_name, texts) > 0.8
    return is_named or _are_dates_or_contacts(texts) or bool(names_people and len(texts) > 3)


def labels_identify(title: Any, texts: Sequence[str], n_rows: int, totals: np.ndarray) -> bool:
    """Whether these distinct labels look like those of individuals, with a few rows each."""
    count, name, top_share = len(texts), _words(title), totals.max() / totals.sum()
    if is_property := _OF_CATEGORY.search(name) or _OF_QUANTITY.search(name):
        n_rows = int(totals.sum())  # A table of frequencies lists each category once.
    if count == n_rows >= _FEWEST or count > max(FEW_VALUES, n_rows / 2):
        return True
    visits = n_rows * (1 - top_share) / count  # The commonest label may stand for "unknown".
    are_places = sum(bool(_PLACE.fullmatch(text.lower())) for text in texts) > 1
    if is_property or are_places or count <= 5 or visits > _MOST_VISITS:
        return False
    if _share(_LONG_CODE.fullmatch, texts) > 0.8:
        return visits <= count or count > FEW_VALUES
    if _share(_is_full_name, texts) > 0.8:
        return _are_many(count, n_rows)
    are_tokens = len(set(map(len, texts))) == 1 and len(texts[0]) > 5
    are_codes = are_tokens or _share(_CODE.fullmatch, texts) > 0.8
    # Among categories some are common. Countries and states may also come as DE, DEU or TX.
    are_rare = visits <= _FEW_VISITS and top_share < 0.1 and _share(_SHORT.fullmatch, texts) < 0.8
    return count > (FEW_VALUES if are_codes or are_rare else _LONGEST_LIST)


def numbers_identify(title: Any, known: np.ndarray, n_rows: int, is_alone: bool) -> bool:
    """Whether a numeric column's known values are dates, row numbers, hashes or long codes."""
    if known.dtype.kind == "f" and (known != np.floor(known)).any():
        return False
    distinct = np.unique(known)
    count, low, high = len(distinct), int(distinct[0]), int(distinct[-1])
    texts = [str(int(value)) for value in _spaced(distinct)]
    name, span = _words(title), high - low + 1
    # Identifiers spread over their range, where counts and amounts crowd in a part of it.
    is_named = _is_named_one(name, count, len(known), low >= 1000 or known.std() > span / 4)
    is_named |= low >= SMALLEST_CODE and bool(re.search("(?<!to )\\bdate$", name))  # Excel's days.
    if is_named or _are_dates_or_contacts(texts):
        return True
    if _OF_QUANTITY.search(name) or not _are_many(count, len(known)):
        return False
    widest = min(n_rows, 2 * count) * (1.5 if count >= 40 else 1)
    if count == len(known) and span <= widest and not is_alone:
        return True  # Row numbers, less gaps and dropped rows.
    if _share(lambda text: text.endswith("0"), texts) > 0.5:  # Amounts are often round.
        return False
    digits = np.array([len(text.lstrip("-")) for text in texts])
    if digits.max() > 18 or np.median(digits) == 18:
        # 64 bits, which only a gap turns into floats.
        is_hash = np.median(digits) >= 18 and digits.max() <= 20
        return bool(is_hash and (known.dtype.kind != "f" or len(known) < n_rows))
    # Codes have one length. Short ones are issued in steps, or repeat far more than by chance.
    usual, step = np.bincount(digits).argmax(), int(np.gcd.reduce(np.diff(distinct).astype(int)))
    is_issued = span <= 1.1 * count * step or (len(known) >= 2 * count and span > 20 * count * step)
    is_long = usual >= (5 if is_issued else 9)
    return bool(is_long and low >= 0 and np.mean(digits == usual) > 0.95)


def _words(title: Any) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(title))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _are_many(n_distinct: int, n_rows: int) -> bool:
    return n_distinct > FEW_VALUES or n_distinct >= max(_FEWEST, n_rows / 10)


def _spaced(values: Any) -> Any:
    return values[:: (len(values) // _MOST_READ) | 1]


def _share(test: Any, texts: Sequence[str]) -> float:
    return float(np.mean([bool(test(text[:100])) for text in _spaced(texts)]))


def _is_full_name(text: str) -> bool:
    words = text.split()
    return 2 <= len(words) <= 4 and words[0][0].isupper() and words[-1][0].isupper()
