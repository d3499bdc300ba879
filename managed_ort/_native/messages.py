"""The runtime's messages, without the C++ that it puts in them."""

import re

from managed_ort.errors import printable

# A list of arguments, with parentheses nested up to three deep.
_ARGUMENTS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
# A C++ function's signature, as GCC prints it.
_SIGNATURE = (
    rf"[\w:<>,*& ]{{0,200}}?::(?:\{{anonymous\}}|operator\(\)|[^\s(])+{_ARGUMENTS}"
    rf"(?: const)?(?:::<lambda{_ARGUMENTS}>)*(?: \[with [^\]]*\])?"
)
# A file and line, then the function's signature or name, and then any failed assertion. The
# assertion is matched only if an explanation follows it.
_SOURCE = (
    rf"(?<!\S)\S+\.(?:cc|cpp|cu|h|hpp):\d+ (?:{_SIGNATURE}|\S+) (?:.{{0,160}}? was false\. (?=\S))?"
)
_WRAPPING = r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during (?:initialization|loading): "


def one_line(text: str) -> str:
    """A message on one line. It is also escaped, because it may quote names from the model."""
    return printable(" ".join(text.split()))


def without_source(line: str) -> str:
    """A message without its C++ locations and prefixes, unless nothing else would be left."""
    return re.sub(f"{_SOURCE}|{_WRAPPING}", "", line) or line
