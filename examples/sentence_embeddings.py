"""Rank sentences by similarity: jaxops' masked mean over all-MiniLM-L6-v2's token vectors.

The model's ONNX export is downloaded from Hugging Face. It needs no PyTorch.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from jax import Array
from tokenizers import Padding, Tokenizer

import jaxops

MODEL = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make my network train faster?"
SENTENCES = (
    "The train to the coast leaves at noon.",
    "Ways to speed up the optimisation of a deep learning model, from larger batches to compilers.",
    "Bake for an hour.",
    "My wireless router drops the connection every evening.",
)


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        self.encoder = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def __call__(self, sentences: Sequence[str]) -> Array:
        """One unit vector per sentence."""
        encoded = self.tokenizer.encode_batch(list(sentences), padding=Padding())  # to the longest
        ids = np.array([sentence.ids for sentence in encoded])
        mask = np.array([sentence.attention_mask for sentence in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        means = jaxops.global_avg_pool(self.encoder.run(None, inputs)[0], mask=mask)
        return means / jnp.linalg.norm(means, axis=-1, keepdims=True)


def main() -> None:
    vectors = Embedder()([QUERY, *SENTENCES])
    print(QUERY)
    similarities = (vectors[1:] @ vectors[0]).tolist()
    for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
        print(f"{similarity:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
