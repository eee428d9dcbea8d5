"""Finds the packages. pyproject.toml cannot, as the repository's root is itself the package."""

import setuptools

setuptools.setup(
    packages=["naive_student", *(f"naive_student.{name}" for name in setuptools.find_packages())]
)
