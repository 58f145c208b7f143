"""The algorithm ids, parameters and outputs that users' scripts and models depend on."""

import json

import pytest
from locations import FIXTURES
from qgis.core import QgsApplication

RELEASED_INTERFACE = json.loads((FIXTURES / "processing-interface.json").read_text("utf-8"))


def describe_parameter(parameter):
    """Return the properties of `parameter` that decide what a script's value means."""
    words = [parameter.type()]
    if parameter.flags() & parameter.Flag.FlagOptional:
        words.append("optional")
    if parameter.defaultValue() is not None:
        words.append(f"default={parameter.defaultValue()}")
    if parameter.type() == "enum":
        words.append(f"choices={len(parameter.options())}")
    return " ".join(words)


def describe_algorithm(algorithm):
    return {
        "parameters": {item.name(): describe_parameter(item) for item in algorithm.parameterDefinitions()},
        "outputs": {item.name(): item.type() for item in algorithm.outputDefinitions()},
    }


def list_algorithms():
    return QgsApplication.processingRegistry().providerById("bda").algorithms()


def test_every_algorithm_is_pinned():
    assert {algorithm.id() for algorithm in list_algorithms()} == set(RELEASED_INTERFACE)


@pytest.mark.parametrize("algorithm_id", RELEASED_INTERFACE)
def test_parameters_and_outputs_match_the_released_interface(algorithm_id):
    algorithm = QgsApplication.processingRegistry().algorithmById(algorithm_id)
    assert describe_algorithm(algorithm) == RELEASED_INTERFACE[algorithm_id]
