import json
from dataclasses import asdict

import pytest
from building_damage.core.errors import InputError
from building_damage.core.protocol import options
from files import assert_cli_rejects, invoke_cli


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("assess --post a --out b --fusion vote", "--fusion 'vote' is not one of: mean, rules, mlp, ssim."),
        (
            "assess --post a --out b --buildings supplied",
            "--buildings 'supplied' is not one of: builtin, sam3.",
        ),
        ("assess --post a --out b --sensor lidar", "--sensor 'lidar' is not one of: optical, sar."),
        ("regrade a --thresholds f1", "--thresholds 'f1' is not one of: model, profile."),
        ("finetune --out a --thresholds profile", "--thresholds 'profile' is not one of: shares, f1, none."),
        ("finetune --out a --models 13", "--models must be from 1 to 12; got 13."),
        ("finetune --out a --batch-size 0", "--batch-size must be at least 1; got 0."),
        ("train a --out b --minutes nan", "--minutes must be at least 0.001; got nan."),
        ("export a --out b --schema ogc", "--schema 'ogc' is not one of: native, copernicus, unosat."),
        ("split a --parts 1", "--parts must be at least 2; got 1."),
        ("doctor --device gpu", "--device 'gpu' is not one of: auto, cpu, cuda, mps."),
    ],
)
def test_invalid_option_names_its_flag_and_value(arguments, expected_message):
    assert assert_cli_rejects(*arguments.split()) == f"Error: {expected_message}\n"


def test_options_are_validated_without_the_command_line():
    with pytest.raises(InputError, match="--budget must be at least 1; got 0"):
        options.FinetuneOptions(out="model.safetensors", budget=0)


def test_assess_request_is_a_flat_json_object():
    request = {"post": ["a.tif"], "out": "r.gpkg", "fusion": "rules", "scheduler": "tcp://127.0.0.1:1"}
    assert request.items() <= json.loads(json.dumps(asdict(options.AssessOptions(**request)))).items()


def test_verbose_logs_where_an_error_was_raised():
    arguments = "split", "a.gpkg", "--parts", 1
    assert "validation.py" in invoke_cli("--verbose", *arguments).stderr
    assert "validation.py" not in invoke_cli(*arguments).stderr
