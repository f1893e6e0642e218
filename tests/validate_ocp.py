"""Checks each line of a file against the OCP schema. Usage: validate_ocp.py SCHEMA_FOLDER FILE"""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator, RefResolver


def refuse(address: str) -> None:
    sys.exit(f"{address} is not in the schema's folder")


def main(folder: Path, file: Path) -> None:
    schemas = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    root = json.loads((folder / "root.json").read_bytes())
    store = {schema["$id"]: schema for schema in schemas}
    resolver = RefResolver.from_schema(root, store=store, handlers={"https": refuse})
    validator = Draft202012Validator(root, resolver=resolver)
    lines = file.read_bytes().splitlines()
    for number, line in enumerate(lines, 1):
        if not validator.is_valid(json.loads(line)):
            sys.exit(f"line {number} is not valid: {line.decode()}")
    print(len(lines), "valid lines")


main(Path(sys.argv[1]), Path(sys.argv[2]))
