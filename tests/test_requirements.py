"""What the package declares about the libraries that it uses."""

import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from gymnasium.wrappers.vector import FlattenObservation
from packaging.requirements import Requirement

from relive.envs import create_env

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
GROUPS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
REQUIREMENTS = [Requirement(line) for group in GROUPS for line in group]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("torch", "2.4.0"),  # Too old to export.
        ("onnxscript", "0.5.0"),
        ("ale-py", "0.11.0"),
        ("safetensors", "0.4.0"),  # Has no uint16.
        ("minari", "0.5.3"),  # Always stores images as JPEG.
        ("llvmlite", "0.1"),
        ("numba", "1.0"),  # Private names of these two are used.
        ("ray", "3.0"),
    ],
)
def test_a_version_that_is_not_known_to_work_is_ruled_out(name, version):
    assert any(each.name == name and version not in each.specifier for each in REQUIREMENTS)


def test_gymnasiums_vector_observation_wrappers_refuse_our_autoreset_as_the_manual_says():
    with closing(create_env("CartPole-v1")) as envs, pytest.raises((AssertionError, ValueError)):
        FlattenObservation(envs)
