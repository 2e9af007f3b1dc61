"""The text of a file that a user has saved."""


def decoded(content: bytes) -> str:
    from bs4 import UnicodeDammit

    # After a byte-order mark, the first of these that fits. A guess would misread short files.
    text = UnicodeDammit(content, user_encodings=["utf-8", "gb18030", "cp1252"])
    return text.unicode_markup or ""
