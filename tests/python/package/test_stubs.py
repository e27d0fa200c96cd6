"""The stubs, as a user's type checker reads them."""

import ast
import inspect
from importlib import resources
from pathlib import Path

import pytest

import fusejit
from fusejit._names import NUMBERS, TENSORS

SETTINGS = """
[mypy]
strict = True
cache_dir = /dev/null
[mypy-torch.*,cupy.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def nodes_of(stub, kind):
    return [node for node in ast.walk(ast.parse((resources.files("fusejit") / stub).read_text())) if type(node) is kind]


def test_mypy_takes_right_calls_and_finds_wrong_ones(python, tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    assert python("-m", "mypy", Path(__file__).with_name("typed_calls.py")).startswith("Success")


def test_the_stubs_have_the_functions_own_parameters():
    overloads = [node for node in nodes_of("_functions.pyi", ast.FunctionDef) if node.args.kwonlyargs]
    assert {node.name for node in overloads} == {
        name for name in fusejit.__all__ if getattr(fusejit, name).__module__.endswith("_functions")
    }
    for node in overloads:
        function = inspect.getfullargspec(getattr(fusejit, node.name))
        assert [argument.arg for argument in node.args.args] == function.args
        if node.args.defaults:
            assert tuple(map(ast.literal_eval, node.args.defaults)) == function.defaults


def test_the_stubs_know_every_tensor_and_number():
    assert {node.arg for node in nodes_of("_functions.pyi", ast.arg)} >= TENSORS | NUMBERS
