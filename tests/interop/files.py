"""Prints the change rows of a directory of batches, in a form that is the same for both formats."""

import base64
import json
import sys
from pathlib import Path

import fastavro


def rows_of(path):
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return list(fastavro.reader(file))
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return [
        row | {"header__change_mask": base64.b64decode(row["header__change_mask"])}
        for row in rows
    ]


def text(value):
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


for batch in sorted(Path(sys.argv[1]).glob("[0-9]*")):
    manifest = json.loads((batch / "manifest.json").read_text(encoding="utf-8"))
    for file in (file for table in manifest["tables"] for file in table["files"]):
        rows = rows_of(batch / file["name"])
        assert len(rows) == file["rows"]
        for row in rows:
            assert (
                manifest["after_seq"]
                < row["header__change_seq"]
                <= manifest["last_seq"]
            )
            values = (
                text(value)
                for name, value in row.items()
                if not name.startswith("header__")
            )
            print(
                row["header__change_oper"],
                row["header__change_mask"].hex(),
                "|".join(values),
            )
