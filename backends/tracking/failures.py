"""Turn the errors of MLflow, its database and its artifact store into one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...domain.errors import RescindError, RunFailed

_LIBRARIES = ("mlflow", "sqlalchemy", "requests", "botocore", "boto3", "alembic")


@contextmanager
def reporting_mlflow_errors() -> Iterator[None]:
    try:
        yield
    except RescindError:
        raise
    except Exception as error:
        # By module, because the S3 libraries need not be installed.
        # s3fs turns botocore's errors into the built-in ones.
        if {type(found).__module__.partition(".")[0] for found in (error, error.__cause__)}.isdisjoint(_LIBRARIES):
            raise
        reason = " ".join(str(error).split())[:400]
        raise RunFailed(f"MLflow or its store cannot be used: {reason}\nMend that and try again.") from error
