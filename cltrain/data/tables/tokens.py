"""How text is cut into tokens."""

import re

# Explicit ranges, so that Python and an ONNX runtime agree whatever their versions of Unicode.
_SPACES = "\x01-\x20\x7f-\xa0\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ufe00-\ufe0f\ufeff"
_DIGITS_AND_SIGNS = "!-@\\[-`{-~\xa1-\xbf\xd7\xf7\u2010-\u2bff\U0001f000-\U0001faff"
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3001-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"

TOKEN = f"[^{_SPACES}{_DIGITS_AND_SIGNS}{_UNSPACED_SCRIPTS}]+|[^{_SPACES}]"
"""A run of letters, or any other single character. So a number that was never seen still has known digits."""
PADDING, UNKNOWN = 0, 1

tokenize = re.compile(TOKEN).findall
