"""SAM3's weights are gated, so its classes run with tiny random weights, and the logic with known masks."""

import cv2
import numpy as np
import pytest
import torch
from building_damage.core.buildings.sam3 import Sam3Segmenter
from building_damage.core.demo.synthetic import generate_scene
from files import assert_cli_rejects, assess_scene
from hypothesis import given, settings
from hypothesis import strategies as st


def create_fake_segmenter(query_count, calls=None, mask_size=288):
    """Segments by red value. Like SAM3, it returns at most `query_count` low-resolution masks."""

    def predict_masks(image):
        red = np.rint(image[..., 0]).astype(int)
        values = np.unique(red[red > 0])[:query_count]
        if calls is not None:
            calls.append(image.shape)
        masks = [
            cv2.resize((red == value) * 2.0 - 1, (mask_size, mask_size), interpolation=cv2.INTER_AREA)
            for value in values
        ]
        return 0.4 + values / 1000, np.array(masks, np.float32)

    return Sam3Segmenter(predict_masks, query_count)


def segment_ids(segmenter, instance_ids):
    return segmenter.segment_image(np.dstack([instance_ids] * 3).astype(np.float32))


def test_masks_are_upsampled_in_position_on_a_non_square_tile():
    instance_ids = np.zeros((400, 576), int)
    instance_ids[:40, 100:160], instance_ids[300:400, 500:] = 1, 2
    instances = segment_ids(create_fake_segmenter(200), instance_ids)
    assert np.count_nonzero(instances.instance_ids != instance_ids) <= 8  # Corners are rounded.
    assert instances.scores[350, 550] == pytest.approx(0.402)


def test_lower_scoring_duplicate_mask_is_dropped():
    masks = np.full((3, 20, 20), -1, np.float32)
    masks[0, 2:10, 2:10] = masks[1, 3:11, 2:10] = masks[2, 9:18, 2:10] = 1
    instance_ids = segment_ids(
        Sam3Segmenter(lambda _: (np.array([0.5, 0.9, 0.6]), masks), 200), np.zeros((20, 20))
    ).instance_ids
    assert instance_ids[:, 5].tolist() == [0] * 3 + [2] * 8 + [3] * 7 + [0] * 2


@settings(max_examples=8)
@given(st.integers(0, 20))
def test_saturated_tile_is_split_without_losing_or_cutting_a_building(offset):
    instance_ids = np.zeros((400, 400), int)
    for index in range(49):
        row, column = np.multiply(divmod(index, 7), 52) + offset
        instance_ids[row : row + 36, column : column + 36] = index + 1
    calls = []
    actual_ids = segment_ids(create_fake_segmenter(40, calls, 144), instance_ids).instance_ids
    assert len(calls) == 5
    pairs = np.unique(np.stack([instance_ids, actual_ids])[:, (instance_ids > 0) & (actual_ids > 0)], axis=1)
    assert pairs.shape[1] == len(set(pairs[0])) == len(set(pairs[1])) == 49


@pytest.fixture(scope="module")
def small_scene(tmp_path_factory):
    return generate_scene(tmp_path_factory.mktemp("small_scene"), 176)


@pytest.fixture(scope="module")
def sam3_directory(tmp_path_factory):
    from transformers import CLIPTokenizer, Sam3Config
    from transformers.models.sam3.modeling_sam3 import Sam3Model

    layers = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    backbone = {
        "model_type": "sam3_vit_model",
        **layers,
        "num_hidden_layers": 2,
        "image_size": 112,
        "window_size": 4,
        "global_attn_indexes": [1],
        "pretrain_image_size": 112,
    }
    config = Sam3Config(
        vision_config={"backbone_config": backbone, "fpn_hidden_size": 32},
        text_config={
            **layers,
            "num_hidden_layers": 1,
            "vocab_size": 64,
            "projection_dim": 32,
            "max_position_embeddings": 32,
        },
        geometry_encoder_config={**layers, "num_layers": 1},
        detr_encoder_config={**layers, "num_layers": 1},
        detr_decoder_config={**layers, "num_layers": 1, "num_queries": 6},
        mask_decoder_config={"hidden_size": 32, "num_attention_heads": 2},
    )
    torch.manual_seed(0)
    Sam3Model(config).save_pretrained(path := tmp_path_factory.mktemp("sam3"))
    tokens = ["<|startoftext|>", "<|endoftext|>", *"buildn", "g</w>"]
    CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[]).save_pretrained(path)
    return path


@pytest.mark.parametrize("fusion", ["mean", "rules", "mlp", "ssim"])
def test_transformers_model_encodes_the_prompt_once(sam3_directory, small_scene, out, monkeypatch, fusion):
    from transformers.models.sam3.modeling_sam3 import Sam3Model

    prompts, encode = [], Sam3Model.get_text_features
    monkeypatch.setattr(
        Sam3Model, "get_text_features", lambda *args, **kwargs: prompts.append(1) or encode(*args, **kwargs)
    )
    result = assess_scene(
        out,
        112,
        pre=small_scene.pre,
        post=small_scene.post,
        buildings="sam3",
        sam3=sam3_directory,
        fusion=fusion,
        settings=["sam3_score=0.01"],
    )
    assert len(prompts) == 1
    scores = [score for score in result["detection_score"] if score]
    assert scores
    assert all(0.01 <= score < 0.75 for score in scores)


def test_access_error_gives_instructions_and_omits_the_token(scene, out, monkeypatch):
    from transformers.models.sam3.modeling_sam3 import Sam3Model

    def raise_unauthorized(*arguments, **options):
        raise OSError("401 for the token hf_secret")

    monkeypatch.setattr(Sam3Model, "from_pretrained", raise_unauthorized)
    output = assert_cli_rejects("assess", "--post", scene.post, "--buildings", "sam3", "--out", out)
    assert "ask for access" in output
    assert "hf_secret" not in output


def test_directory_without_a_config_is_rejected(scene, out, tmp_path):
    assert "no config.json" in assert_cli_rejects(
        "assess", "--post", scene.post, "--buildings", "sam3", "--sam3", tmp_path, "--out", out
    )
