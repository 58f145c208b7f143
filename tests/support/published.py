"""Checkpoints in their authors' format, with generated weights."""

import csv

import numpy as np
import torch
from locations import SHARED

VECTORS = SHARED / "vectors" / "changemamba"


def create_published_tensors(form, naming="name"):
    """`form` is optical or sar."""
    with (VECTORS / f"{form}_tiny_tensors.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    tensors = {}
    for row in rows:
        noise = np.random.RandomState(int(row["seed"])).standard_normal(
            [int(size) for size in row["shape"].split("x") if size]
        )
        tensor = torch.tensor(noise * float(row["std"]) + float(row["mean"]))
        tensors[row[naming]] = tensor.long() if row["name"].endswith("tracked") else tensor.float()
    return tensors
