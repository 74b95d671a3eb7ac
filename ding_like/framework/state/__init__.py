"""Between the live state of middleware and contexts, and the plain data that a snapshot file holds. Internal."""

from ding_like.framework.state.decoder import Decoder as Decoder
from ding_like.framework.state.encoder import Encoder as Encoder
from ding_like.framework.state.finite import require_finite as require_finite
from ding_like.framework.state.initial import InitialObjects as InitialObjects
from ding_like.framework.state.undeclared import Undeclared as Undeclared
