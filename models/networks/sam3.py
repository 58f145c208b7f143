"""SAM3 with one text prompt, which is encoded once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Imported from their modules, because the top-level names require torchvision for box prompts.
from transformers import AutoTokenizer
from transformers.models.sam3.modeling_sam3 import Sam3Model

from ..metadata import ModelFileError

REPOSITORY = "facebook/sam3"
REVISION = "3c879f39826c281e95690f02c7821c4de09afae7"  # pragma: allowlist secret
PROMPT_TOKENS = 32


class Sam3:
    """Segments the instances that match `prompt`."""

    @torch.inference_mode()
    def __init__(self, source: str, prompt: str, device: torch.device) -> None:
        """`source` is a Hugging Face repository or a directory. The token is read from HF_TOKEN."""
        loaded: Any = Sam3Model.from_pretrained(
            source, revision=REVISION, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        model, loading = loaded
        if missing := sorted(loading["missing_keys"]):
            raise ModelFileError(f"it lacks the tensor {missing[0]}")
        self.model: Any = model.eval()
        tokenizer: Any = AutoTokenizer.from_pretrained(source, revision=REVISION)
        tokens = tokenizer(
            prompt, return_tensors="pt", padding="max_length", max_length=PROMPT_TOKENS, truncation=True
        )
        self.device = device
        self.attention = tokens["attention_mask"].to(device)
        self.text = self.model.get_text_features(
            tokens["input_ids"], tokens["attention_mask"], return_dict=True
        )
        self.text.pooler_output = self.text.pooler_output.to(device)
        self.model.text_encoder = None  # Frees two fifths of the weights.
        self.model.to(device)
        self.side: int = model.config.vision_config.backbone_config.image_size
        self.queries: int = model.config.detr_decoder_config.num_queries

    @torch.inference_mode()
    def __call__(self, image: Tensor, min_score: float) -> tuple[Tensor, Tensor]:
        """Return scores (instances,) and low-resolution mask logits (instances, rows, columns).

        `image` is (3, height, width) from 0 to 1.
        """
        pixels = F.interpolate(
            image[None].to(self.device), (self.side, self.side), mode="bilinear", antialias=True
        )
        output = self.model(pixel_values=2 * pixels - 1, text_embeds=self.text, attention_mask=self.attention)
        scores = (output.pred_logits.sigmoid() * output.presence_logits.sigmoid())[0]
        is_kept = scores >= min_score
        return scores[is_kept].cpu(), output.pred_masks[0][is_kept].cpu()
