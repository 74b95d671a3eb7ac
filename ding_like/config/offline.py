# ruff: noqa
# Moved. This file goes once nothing imports it.
from ding_like.config.kinds.base import *
from ding_like.config.kinds.offline import *
from ding_like.config.schema.offline import *
