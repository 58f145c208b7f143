"""Device selection and 16-bit inference."""

import numpy as np
import pytest
import torch
from building_damage.core.inference import devices
from files import assess_scene, invoke_cli, match_polygons, resave_raster

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@needs_gpu
def test_gpu_is_used_by_default_and_agrees_with_the_cpu(scene, out, monkeypatch):
    monkeypatch.delenv("BDA_FLOAT32")
    torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.max_memory_allocated()
    on_gpu = assess_scene(out, pre=scene.pre, post=scene.post)
    assert torch.cuda.max_memory_allocated() > baseline_bytes + 50e6
    on_cpu = assess_scene(out.with_name("cpu.gpkg"), pre=scene.pre, post=scene.post, device="cpu")
    gpu_indices, cpu_indices = match_polygons(on_gpu.shapes, on_cpu.shapes)
    assert len(gpu_indices) == len(on_cpu.shapes)
    np.testing.assert_allclose(on_gpu["p_damaged"][gpu_indices], on_cpu["p_damaged"][cpu_indices], atol=0.02)


@needs_gpu
def test_out_of_memory_falls_back_to_the_cpu_with_a_note(scene, out):
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + 80e6
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        result = invoke_cli("assess", "--pre", scene.pre, "--post", scene.post, "--out", out)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert result.exit_code == 0
    assert "ran out of memory" in result.stderr


@pytest.mark.parametrize(
    ("has_instructions", "is_enabled", "expected"), [(1, 1, torch.bfloat16), (0, 1, None), (1, 0, None)]
)
def test_bfloat16_requires_cpu_and_onednn_support(monkeypatch, has_instructions, is_enabled, expected):
    monkeypatch.delenv("BDA_FLOAT32")
    monkeypatch.setattr(devices, "_has_bfloat16", devices._has_bfloat16.__wrapped__)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: is_enabled)
    assert devices.get_half_dtype(torch.device("cpu")) == expected


def test_bfloat16_gives_the_same_grades(scene, out, monkeypatch):
    """Uses a crop of the scene, because most CPUs emulate bfloat16 slowly."""
    pre, post = (
        resave_raster(image, out.with_name(image.name), lambda bands: bands[:, :144, :112])
        for image in (scene.pre, scene.post)
    )
    exact = assess_scene(out, pre=pre, post=post, device="cpu")
    monkeypatch.setattr(
        "building_damage.core.inference.feature_cache.get_half_dtype", lambda _: torch.bfloat16
    )
    half = assess_scene(out.with_name("half.gpkg"), pre=pre, post=post, device="cpu")
    assert half["grade"].tolist() == exact["grade"].tolist() != []
    assert 0 < np.abs(half["confidence"] - exact["confidence"]).max() < 0.05
