"""PyTorch's name for gradient clipping and for batches of sequences."""

from . import rnn
from .clipping import clip_grad_norm_, clip_grad_value_, clipping_scale, get_total_norm
