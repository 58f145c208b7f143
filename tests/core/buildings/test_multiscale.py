"""Large low-texture roofs."""

from building_damage.core.demo.synthetic import generate_scene
from files import assess_scene


def test_lawn_is_not_detected_as_a_large_roof(out):
    scene = generate_scene(out.parent, 320)  # Its largest house has 188 m².
    assert assess_scene(out, post=scene.post)["area_m2"].max() < 300
