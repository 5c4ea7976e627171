"""A database and a connector for each test, on the servers of `scripts/servers.sh`."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

SERVER = os.environ["STRANDLINE_TEST_POSTGRES"]
# Your application's tables.
SCHEMA = Path(__file__).parent.parent / "shop.sql"

CONFIG = """
name = "${TEST_NAME}"
format = "json"
state_dir = "state"
source.url = "${TEST_DATABASE}"
kafka.brokers = "${STRANDLINE_TEST_KAFKA}"
table = [{ name = "public.*" }]
"""


@dataclass
class Event:
    op: str
    table: str
    key: dict[str, Any]
    before: Any
    after: Any


@dataclass
class Shop:
    name: str
    url: str
    directory: Path

    def execute(self, sql: str) -> None:
        """Runs and commits: the connector sees nothing of an open transaction."""
        with psycopg.connect(self.url) as connection:
            connection.execute(sql)

    def publish(self) -> list[Event]:
        """Runs one cycle and returns its events in order, without tombstones."""
        (audit,) = self.strandline("run", "--once", "--json")
        records = [
            (record["table"], record["key"], value)
            for record in self.strandline("tail", "--once")
            if (value := record["value"])
            and value["transaction"]["id"] == audit["cycle"]
        ]
        assert len(records) == audit["events"]
        records.sort(key=lambda record: record[2]["transaction"]["total_order"])
        return [
            Event(value["op"], table, key, value["before"], value["after"])
            for table, key, value in records
        ]

    def strandline(self, *arguments: str) -> list[Any]:
        """The command's JSON lines. pytest shows its log if the test fails."""
        output = subprocess.check_output(
            ["strandline", *arguments, "--config", self.directory / "strandline.toml"],
            env=os.environ | {"TEST_NAME": self.name, "TEST_DATABASE": self.url},
        )
        return [json.loads(line) for line in output.splitlines()]


@pytest.fixture
def shop(tmp_path: Path) -> Iterator[Shop]:
    """The shop after its initial load, so that a test sees only its own changes."""
    # A new name is a new connector, with topics and a checkpoint of its own.
    name = f"test_{uuid.uuid4().hex}"
    (tmp_path / "strandline.toml").write_text(CONFIG)
    with psycopg.connect(SERVER, autocommit=True) as server:
        server.execute(f'CREATE DATABASE "{name}"')
        shop = Shop(name, make_conninfo(SERVER, dbname=name), tmp_path)
        try:
            shop.execute(SCHEMA.read_text(encoding="utf-8"))
            shop.publish()
            yield shop
        finally:
            server.execute(f'DROP DATABASE "{name}" WITH (FORCE)')
            shop.strandline("teardown", "--yes", "--json")
