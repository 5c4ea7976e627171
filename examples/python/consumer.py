"""Keeps a copy of a connector's tables in memory, one whole cycle at a time.

Invariant: between two cycles the copy is the database at one instant. Kafka orders
records only within a partition, and END can arrive before the events that it counts,
so a cycle is held back until all of them are here, and then sorted.
"""

import argparse
import json
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

Record = dict[str, Any]
# A key and its envelope.
Event = tuple[Record, Record]

PATIENCE_SECONDS = 30


class Cycles:
    """The finished cycles of the topics `<connector>.*`, from the first one on."""

    def __init__(self, connector: str, brokers: str, registry: str) -> None:
        self.connector = connector
        self.markers = f"{connector}.transaction"
        self.decode: Any = AvroDeserializer(SchemaRegistryClient({"url": registry}))
        self.consumer = Consumer(
            {
                "bootstrap.servers": brokers,
                "group.id": "python-example",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
            }
        )
        self.topics: set[str] = set()
        self.ends: deque[Record] = deque()
        self.events: defaultdict[str, list[Event]] = defaultdict(list)

    def read(self, once: bool) -> Iterator[tuple[str, list[Event]]]:
        self.find_topics()
        markers = TopicPartition(self.markers, 0)
        _, last = self.consumer.get_watermark_offsets(markers, PATIENCE_SECONDS)
        next_lsn = 1
        while True:
            while not self.ends:
                if once and max(self.consumer.position([markers])[0].offset, 0) >= last:
                    return
                self.receive()
            end = self.ends.popleft()
            if not end["id"].endswith(f":{next_lsn}"):
                sys.exit(f"cycles before {end['id']} are gone; use `strandline apply`")
            next_lsn += end["event_count"]
            yield end["id"], self.collect(end["id"], end["event_count"])

    def collect(self, cycle: str, count: int) -> list[Event]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(self.events[cycle]) < count:
            if self.receive():
                deadline = time.monotonic() + PATIENCE_SECONDS
            elif time.monotonic() < deadline:
                self.find_topics()  # The cycle may have brought a new table.
            else:
                sys.exit(
                    f"cycle {cycle} has {count} events, but {self.connector}.* holds "
                    f"{len(self.events[cycle])}; use `strandline apply`"
                )
        events = self.events.pop(cycle)
        return sorted(events, key=lambda event: event[1]["transaction"]["total_order"])

    def receive(self) -> bool:
        """Takes in one record. False if none came."""
        message = self.consumer.poll(0.5)
        if message is None:
            return False
        if error := message.error():
            raise KafkaException(error)
        key, value = self.decode(message.key()), self.decode(message.value())
        if value is None:
            # It is there for compaction: the `d` event before it deletes the row.
            print(f"skipping the tombstone of {message.topic()} {key}", file=sys.stderr)
        elif message.topic() != self.markers:
            self.events[value["transaction"]["id"]].append((key, value))
        elif value["status"] == "END":
            self.ends.append(value)
        return True

    def find_topics(self) -> None:
        topics = self.consumer.list_topics(timeout=PATIENCE_SECONDS).topics
        if self.markers not in topics:
            sys.exit(f"there is no topic {self.markers}; has the connector run?")
        for name in topics.keys() - self.topics:
            suffix = name.removeprefix(f"{self.connector}.")
            if suffix not in (name, "state", "audit", "dead-letter"):
                self.topics.add(name)
                partitions = topics[name].partitions
                self.consumer.incremental_assign(
                    [TopicPartition(name, at, OFFSET_BEGINNING) for at in partitions]
                )


def as_json(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("connector", help="the `name` in its configuration")
    parser.add_argument("--once", action="store_true", help="stop when caught up")
    options = parser.parse_args()
    brokers, registry = os.environ["KAFKA_BROKERS"], os.environ["REGISTRY_URL"]

    tables: defaultdict[str, dict[str, Record]] = defaultdict(dict)
    for cycle, events in Cycles(options.connector, brokers, registry).read(
        options.once
    ):
        print(f"cycle {cycle}")
        # A subscriber with a database begins its transaction here...
        for key, event in events:
            table = f"{event['source']['schema']}.{event['source']['table']}"
            if event["op"] == "d":
                del tables[table][as_json(key)]
            else:
                tables[table][as_json(key)] = event["after"]
            print(f"  {event['op']} {table} {as_json(key)}")
        # ...and commits it here, with the cycle's id.
        sys.stdout.flush()

    for table, rows in sorted(tables.items()):
        print(table)
        for _, row in sorted(rows.items()):
            print(f"  {as_json(row)}")


if __name__ == "__main__":
    main()
