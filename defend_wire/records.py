"""The content of the messages between ServerApp and ClientApp."""

import json
from dataclasses import dataclass
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from defend_wire.codec import Codec


@dataclass(frozen=True)
class Instruction:
    """What a vehicle is to do with the model that comes with it."""

    round: int
    seed: int
    codec: Codec
    classes: list[str]
    training: dict[str, Any]
    """The values of the training settings."""
    model_sha256: str = ""
    """The hash of the model, where it is rounded and coded."""
    base_sha256: str = ""
    """The hash of the earlier model against which it is coded, if any."""
    model_bytes: int = 0
    """The size of the model's arrays."""


def blob_record(data: bytes) -> ArrayRecord:
    """A safetensors file as one array, since Flower makes a request for each array it moves."""
    return ArrayRecord({"blob": Array("uint8", (len(data),), "safetensors", data)})


def write_instruction(
    instruction: Instruction, model: ArrayRecord, config: ConfigRecord
) -> RecordDict:
    """A training message. `model` is a `blob_record`, which several messages may share."""
    values = ConfigRecord({**config, "instruction": json.dumps(vars(instruction))})
    return RecordDict({"config": values, "model": model})


def read_instruction(content: RecordDict) -> tuple[Instruction, bytes]:
    """The instruction in a training message, and the bytes of its `RoundedModel`."""
    values = json.loads(str(content.config_records["config"]["instruction"]))
    return Instruction(**values), content.array_records["model"]["blob"].data


def model_bytes(content: RecordDict) -> int:
    """The size of the model in a training message, once it is decoded."""
    return read_instruction(content)[0].model_bytes


def write_update(data: bytes, statement: str = "") -> RecordDict:
    """The reply to a training message. A vehicle with no images sends no bytes."""
    content = RecordDict({"update": blob_record(data)} if data else {})
    if statement or not data:
        content["config"] = ConfigRecord({"statement": statement})
    return content


def read_statement(content: RecordDict) -> str:
    """The signed statement in a reply, as JSON, or nothing."""
    record = content.config_records.get("config")
    return str(record.get("statement", "")) if record else ""


def read_update(content: RecordDict) -> bytes:
    """The encoded update in a reply."""
    return content.array_records["update"]["blob"].data if content.array_records else b""


def write_name(name: str) -> RecordDict:
    """The reply to a query for a simulated client's name."""
    return RecordDict({"config": ConfigRecord({"name": name})})


def read_name(content: RecordDict) -> str:
    """The name in the reply to a query."""
    return str(content.config_records["config"]["name"])
