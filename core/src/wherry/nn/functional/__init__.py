"""The functions behind the layers."""

from ..._ops.products import linear
from .activations import *
from .attention import *
from .images import *
from .language import *
from .losses import *
from .normalisation import *
from .sparse import *
