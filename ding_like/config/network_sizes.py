# ruff: noqa
# Moved. This file goes once nothing imports it.
from ding_like.config.checks.network_sizes import *
