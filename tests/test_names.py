"""A name has one meaning."""

import ast
from collections import Counter
from pathlib import Path

SOURCES = sorted((Path(__file__).parents[1] / "tabray").rglob("*.py"))


def test_no_two_public_classes_share_a_name():
    bodies = (ast.parse(source.read_text()).body for source in SOURCES)
    names = Counter(node.name for body in bodies for node in body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
