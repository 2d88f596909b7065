# Prefect closes all log handlers on import. That of absl, which dp_accounting brings, would close pytest's stderr too.
import rescind.tasks.step  # noqa: F401


def pytest_collection_modifyitems(items):
    """The slow files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("install", "pipeline"))
