"""How a step becomes a Prefect task."""

from prefect import task
from prefect.cache_policies import NO_CACHE

# A cached or stored result could hold erased data, or stand in for work that must be done.
step = task(cache_policy=NO_CACHE, persist_result=False)
