"""The ledger's tables as they stand at REVISION. A change here needs a migration."""

from sqlalchemy import JSON, Boolean, Column, Date, ForeignKey, Integer, MetaData, String, Table, Text

REVISION = "0001"

metadata = MetaData()

requests = Table(
    "requests",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("kind", String(16), nullable=False),
    Column("key", Text, nullable=False),
    Column("keyword", Boolean, nullable=False),
    Column("shown", Text, nullable=False),
    Column("state", String(16), nullable=False),
    Column("regime", String(16), nullable=False),
    Column("received", Date, nullable=False),
    Column("due", Date, nullable=False),
    Column("extended", Boolean, nullable=False),
    Column("note", Text),
    Column("records", Integer),
    Column("model_version", Integer, ForeignKey("versions.number")),
    Column("data_erased_on", Date),
    Column("closed_on", Date),
    Column("goal", String(16), nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("status", String(16), nullable=False),
    Column("record", JSON, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("at", String(32), nullable=False),
    Column("request", Integer, ForeignKey("requests.number"), index=True),
    Column("version", Integer, ForeignKey("versions.number")),
    Column("what", String(32), nullable=False),
    Column("detail", JSON, nullable=False),
)

# The signed JSON of each closed request, by its number in the chain.
receipts = Table(
    "receipts",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("request", Integer, ForeignKey("requests.number"), nullable=False, unique=True),
    Column("document", Text, nullable=False),
)

# Every shard file there has ever been, so that a purge finds old data versions in DVC's cache and remotes.
data_files = Table("data_files", metadata, Column("md5", String(32), primary_key=True))

comparisons = Table(
    "comparisons", metadata, Column("number", Integer, primary_key=True), Column("record", JSON, nullable=False)
)
