# ruff: noqa
# Moved. This file goes once nothing imports it.
from ding_like.config.kinds.language import *
from ding_like.config.schema.language import *
