"""Comparisons of JSON values that allow new keys and nothing else."""

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "object"}


def keys_of(value, path=""):
    """The set of "path: type" for everything in the value. The items of a list share a path, and null has no type."""
    found = {path} | ({f"{path}: {_TYPES[type(value)]}"} if value is not None else set())
    if isinstance(value, dict):
        found.update(*(keys_of(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        found.update(*(keys_of(item, f"{path}[]") for item in value))
    return found


def shortest(keys):
    """The keys in order, without those that others imply."""
    bare = {key.partition(": ")[0] for key in keys if ": " in key}
    return sorted(set(keys) - bare)


def lost_keys(released_keys, value):
    return sorted(set(released_keys) - keys_of(value))


def changed_values(released, today, path=""):
    if isinstance(released, dict) and isinstance(today, dict):
        gone = [f"{path}.{key} is gone" for key in released if key not in today]
        pairs = [(released[key], today[key], f"{path}.{key}") for key in released if key in today]
        return gone + [change for pair in pairs for change in changed_values(*pair)]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [change for place, pair in pairs for change in changed_values(*pair, f"{path}[{place}]")]
    is_same = released == today and isinstance(released, bool) == isinstance(today, bool)
    return [] if is_same else [f"{path} was {released!r}, and is {today!r}"]
