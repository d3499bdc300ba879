"""The runtime's messages, without the C++ that it puts in them."""

import re

from managed_ort.errors import printable

_ARGUMENTS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_SIGNATURE = (
    rf"[\w:<>,*& ]{{0,200}}?::(?:\{{anonymous\}}|operator\(\)|[^\s(])+{_ARGUMENTS}"
    rf"(?: const)?(?:::<lambda{_ARGUMENTS}>)*(?: \[with [^\]]*\])?"
)
# A place in the source, its function's signature or name, and the assertion that the rest explains.
_SOURCE = (
    rf"(?<!\S)\S+\.(?:cc|cpp|cu|h|hpp):\d+ (?:{_SIGNATURE}|\S+) (?:.{{0,160}}? was false\. (?=\S))?"
)
_WRAPPING = r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during (?:initialization|loading): "


def one_line(text: str) -> str:
    """It may quote names from the model, so it is escaped too."""
    return printable(" ".join(text.split()))


def without_source(line: str) -> str:
    return re.sub(f"{_SOURCE}|{_WRAPPING}", "", line) or line
