"""The libraries that only a workspace on servers needs."""

from importlib.util import find_spec

from ..domain.errors import InputError


def require_servers_extra(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"These servers need {missing[0]}. Install Rescind with its extra: pip install '.[servers]'.")
