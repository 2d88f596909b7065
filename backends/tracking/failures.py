"""Turn the errors of MLflow, its database and its artifact store into one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...domain.errors import RunFailed

_LIBRARIES = ("mlflow", "sqlalchemy", "requests", "botocore", "boto3")


@contextmanager
def reporting_mlflow_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # By module, because the S3 libraries need not be installed.
        if type(error).__module__.partition(".")[0] not in _LIBRARIES:
            raise
        reason = " ".join(str(error).split())[:400]
        raise RunFailed(f"MLflow or its store cannot be used: {reason}\nMend that and try again.") from error
