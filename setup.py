"""Puts the top-level gin folder inside the package. All other settings are in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["zoo", "zoo.*"]), "zoo.gin"],
    package_dir={"zoo.gin": "gin"},
    package_data={
        "": ["weights/**/*", "*.jinja"],
        "zoo": ["py.typed"],
        "zoo.gin": ["*/*.gin"],
        "zoo.problems": ["figures.json", "headlines.toml"],
    },
    include_package_data=False,
)
