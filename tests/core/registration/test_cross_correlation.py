"""Offsets between two images, from their edge orientations."""

import cv2
import numpy as np
import pytest
from building_damage.core.registration.cross_correlation import (
    compute_edge_directions,
    correlate_edges,
    estimate_offset,
    find_best_offset,
)
from hypothesis import given
from hypothesis import strategies as st


def generate_texture(seed):
    return cv2.GaussianBlur(np.random.default_rng(seed).random((300, 300), np.float32), (0, 0), 2)


def compute_edges(image):
    return compute_edge_directions(np.ascontiguousarray(image), np.ones(image.shape, bool))


@given(st.integers(-30, 30), st.integers(-30, 30))
def test_an_offset_is_found_even_with_the_contrast_reversed(down, right):
    image = generate_texture(0)
    moved = 1 - image[40 - down : 260 - down, 40 - right : 260 - right]
    offset = estimate_offset([(compute_edges(image[40:260, 40:260]), compute_edges(moved))], 0.5)
    assert offset == pytest.approx((right / 2, -down / 2), abs=0.1)


@given(st.integers(1, 1000))
def test_unrelated_images_have_no_offset(seed):
    assert (
        estimate_offset([(compute_edges(generate_texture(0)), compute_edges(generate_texture(seed)))], 0.5)
        is None
    )


def test_an_elongated_peak_gives_its_centroid():
    correlation = np.zeros((97, 97), np.float32)
    correlation[48, 50:59] = np.linspace(1, 1.02, 9)
    assert find_best_offset(correlation, 0.5) == (3.0, 0.0)


def test_the_borders_of_two_images_do_not_match_each_other():
    correlation = sum(
        correlate_edges(
            compute_edges(generate_texture(seed)), compute_edges(generate_texture(seed + 100)), 0.5
        )
        for seed in range(40)
    )
    assert correlation[48, 48] < 3 * correlation.std()
