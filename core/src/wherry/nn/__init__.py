"""Layers, and the modules that models are built from."""

from . import functional, init, utils
from .containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from .layers import Embedding, Identity, Linear
from .module import Module
from .normalisation import LayerNorm, RMSNorm
from .parameter import Parameter
from .stateless import *
