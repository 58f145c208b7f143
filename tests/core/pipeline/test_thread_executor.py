from types import SimpleNamespace

import torch
from building_damage.core.pipeline import thread_executor
from building_damage.core.protocol.options import MethodOptions


def test_gpu_out_of_memory_halves_concurrency_and_then_falls_back_to_the_cpu(monkeypatch):
    network = SimpleNamespace(is_lightweight=True)
    processor = SimpleNamespace(
        device=torch.device("cuda"), options=MethodOptions(), model=SimpleNamespace(network=network)
    )
    processor.move_to = lambda device: setattr(processor, "device", device)

    def process_tile(source, tile, tile_function):
        if processor.device.type == "cuda" and tile >= 3:
            raise torch.OutOfMemoryError
        return [tile, processor.device.type]

    processor.process_tile, notes = process_tile, []
    monkeypatch.setattr(thread_executor, "get_tile_concurrency", lambda *_: 4)
    results = thread_executor.process_tiles_locally(processor, None, range(6), lambda _: None, notes.append)
    assert list(results) == [[tile, "cuda" if tile < 3 else "cpu"] for tile in range(6)]
    assert [note.text.partition(", so ")[2] for note in notes] == [
        "it takes 2 tiles at a time.",
        "it takes 1 tiles at a time.",
        "the rest runs on the CPU.",
    ]
