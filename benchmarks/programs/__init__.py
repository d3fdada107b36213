"""Ordinary CPU programs, written with no thought of torch_ext, with random weights and data.

Each is a generator that builds its model and yields the results of every step. Run one in this
process with `python -m benchmarks.programs NAME`.
"""

from collections.abc import Callable, Iterator

from torch import Tensor

Results = Iterator[Tensor]
Program = Callable[[], Results]

# The module and the function of each. Only the chosen module is imported.
PROGRAMS = {
    "BERT": "models.bert",
    "BERT, changing lengths": "models.bert_of_changing_lengths",
    "DeBERTa": "models.deberta",
    "ViT": "models.vit",
    "ResNet": "models.resnet",
    "SegFormer": "models.segformer",
    "T5 with beams": "models.t5_with_beams",
    "Llama, long context": "models.llama_at_long_context",
    "GCN training": "graphs.gcn",
    "GraphSAGE training": "graphs.graphsage",
    "GraphSAGE, changing subgraphs": "graphs.graphsage_on_changing_subgraphs",
    "Replay buffer": "replay.replay_buffer",
    "Image augmentation": "images.augmentation",
    "Detection post-process": "images.detection_post_process",
    "Super-resolution": "images.super_resolution",
    "Small MLP training": "small.mlp",
}

# It has no large tensor, so it shows what `accelerate` costs, and is left out of the means.
SMALL = "Small MLP training"
