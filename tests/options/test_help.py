"""What `help()` and type checkers show of the option classes and the tools."""

import inspect
import pydoc
import re
import typing

import attrs
import pytest

import managed_ort as mo

RECORDS = [
    mo.SessionOptions,
    mo.RunOptions,
    mo.ThreadPoolOptions,
    mo.Device,
    mo.ModelInfo,
    mo.Suitability,
    *mo.Provider.__subclasses__(),
]


@pytest.mark.parametrize("record", RECORDS)
def test_help_describes_each_field_and_no_other(record):
    section = re.search(r"^Attributes:\n((?: .*\n?)+)", inspect.getdoc(record), re.MULTILINE)[1]
    described = re.findall(r"^    (\w+): \S", section, re.MULTILINE)
    assert sorted(described) == sorted(attrs.fields_dict(record))
    shown = pydoc.render_doc(record, renderer=pydoc.plaintext)
    assert all(line in shown for line in section.splitlines())


@pytest.mark.parametrize("record", RECORDS)
def test_a_constructor_has_the_types_of_its_fields(record):
    parameters, fields = typing.get_type_hints(record.__init__), typing.get_type_hints(record)
    assert all(parameters[name] == fields[name] for name in attrs.fields_dict(record))
