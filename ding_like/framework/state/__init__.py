"""Between the live state of middleware and contexts, and the plain data that a snapshot file holds."""

from ding_like.framework.state.decoder import Decoder
from ding_like.framework.state.encoder import Encoder
from ding_like.framework.state.originals import Originals, has_state_dict
from ding_like.framework.state.undeclared import Undeclared

__all__ = ["Decoder", "Encoder", "Originals", "Undeclared", "has_state_dict"]
