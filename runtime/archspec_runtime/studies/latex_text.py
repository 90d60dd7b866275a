"""Any text, as pdflatex can set it with no package and no font beyond its own."""

import re
import unicodedata

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"}
_LATEX |= {'"': "''", "\N{MINUS SIGN}": "$-$", "\N{GREEK SMALL LETTER LAMDA}": r"$\lambda$"}
_SYMBOLS = {"±": "pm", "↓": "downarrow", "↑": "uparrow", "→": "rightarrow", "←": "leftarrow"}
_SYMBOLS |= {"×": "times", "≤": "leq", "≥": "geq", "≈": "approx", "∞": "infty", "≠": "neq"}
_SYMBOLS |= {"Λ": "Lambda"} | {c: unicodedata.name(c).split()[-1].title() for c in "ΓΔΘΞΠΣΦΨΩ"}
_LATEX |= {char: f"$\\{name}$" for char, name in _SYMBOLS.items()}
_IN_EVERY_FONT = "ßæÆøØœŒłŁ°²³¹½¼¾µ·§…\u2013\u2014\u2018\u2019“”"


def tex(text: str) -> str:
    letters = map(_letter, unicodedata.normalize("NFC", " ".join(text.split())))
    return re.sub(r"^-(?=\d)", "$-$", re.sub(r"-(?=-)", "-{}", "".join(letters)))


def _letter(char: str) -> str:
    """One that pdflatex cannot set is shown by its number."""
    if char in _LATEX:
        return _LATEX[char]
    name = unicodedata.name(char, "")
    if 0x3B1 <= ord(char) <= 0x3C9 and (
        greek := re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", name)
    ):
        return f"$\\{greek[1].lower()}$"
    accents = "ACUTE|GRAVE|CIRCUMFLEX|TILDE|DIAERESIS|RING ABOVE|CEDILLA|CARON|BREVE|MACRON"
    is_accented = char < "ƀ" and re.fullmatch(rf"LATIN \w+ LETTER \w WITH ({accents})", name)
    is_plain = char.isascii() and char.isprintable()
    return char if is_plain or is_accented or char in _IN_EVERY_FONT else f"(U+{ord(char):04X})"
