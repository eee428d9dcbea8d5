"""Prints, one a line, every name that a program can rely on in the `naive_student` on the path.

It runs on earlier releases too, so it assumes nothing about the package's layout.
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import gin

import naive_student

PACKAGE = Path(naive_student.__file__).parent


def parameters(name, function):
    """A parameter that can be given by position must keep its place, too."""
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {index}"
        yield f"{name}({parameter.name}{place})"


def python_names():
    for name in set(getattr(naive_student, "__all__", ())) - {"tf"}:
        value = getattr(naive_student, name)
        yield name
        if not (inspect.isclass(value) and issubclass(value, Exception)):
            yield from parameters(name, value)
        for attribute, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            if not attribute.startswith("_"):
                yield f"{name}.{attribute}"
                if inspect.isfunction(member):
                    yield from parameters(f"{name}.{attribute}", member)


def gin_names():
    for folder in ("estimators", "experiments", "input_fns"):
        for path in (PACKAGE / folder).rglob("[a-z]*.py"):
            parts = path.relative_to(PACKAGE).with_suffix("").parts
            importlib.import_module(".".join(["naive_student", *parts]))
    for selector, configurable in gin.config._REGISTRY.items():
        if selector.startswith("naive_student."):
            yield f"@{selector}"
            yield from (
                f"@{selector}.{name}" for name in inspect.signature(configurable.wrapped).parameters
            )
    yield from (path.name for path in (PACKAGE / "experiments").rglob("*.gin"))


def flag_names():
    def help_text(*words):
        return subprocess.check_output(
            [sys.executable, "-m", "naive_student", *words, "--help"], text=True
        )

    for command in re.findall(r"^  (\w+)  ", help_text(), re.M):
        yield from (
            f"{command} {flag}" for flag in re.findall(r"^  (--\w+)", help_text(command), re.M)
        )


if __name__ == "__main__":
    print("\n".join([*python_names(), *gin_names(), *flag_names()]))
