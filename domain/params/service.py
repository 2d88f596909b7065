"""The HTTP service, and who issues the receipts."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting


@dataclass(frozen=True)
class IssuerParams(Section):
    name: str | None = setting(None, "The organisation that answers for the erasure.")
    contact: str | None = setting(None, "How the person can reach it, such as an e-mail address.")


@dataclass(frozen=True)
class ServiceParams(Section):
    hosts: tuple[str, ...] = setting((), "Host names that it answers to, beside those of loopback.")
    requests_per_minute: int = setting(6000, "The most calls that one token or user may make.", ge=1)
    user_header: str | None = setting(None, "The header in which a sign-on proxy names the user. null: tokens only.")
    proxies: tuple[str, ...] = setting(("127.0.0.1",), "The addresses from which that header is believed.")
    roles: dict[str, Literal["reader", "officer", "reviewer"]] = setting(
        {}, 'The role of each such user. "*" stands for all others.'
    )
    mlflow_page: str | None = setting(
        None, "Where browsers find MLflow. null: servers.mlflow, if that is a web address."
    )
    prefect_page: str | None = setting(None, "Where browsers find Prefect. null: servers.prefect.")

    def __post_init__(self) -> None:
        if not all(page.startswith(("http://", "https://")) for page in (self.mlflow_page, self.prefect_page) if page):
            raise ValueError("mlflow_page and prefect_page must start with http:// or https://")
