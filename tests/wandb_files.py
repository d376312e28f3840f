"""Read an offline W&B run back from its private log format."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, PREFIX = 32768, 7


def history(run_folder):
    """Everything that the run logged, as (key, value) pairs; nested keys are joined by dots."""
    raw = next(run_folder.glob("run-*.wandb")).read_bytes()
    at, payload, pairs = PREFIX, b"", []
    while at + PREFIX <= len(raw):
        if BLOCK - at % BLOCK < PREFIX:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", raw, at)
        payload, at = payload + raw[at + PREFIX : at + PREFIX + length], at + PREFIX + length
        if kind in (1, 4):  # a whole record, or its last part
            items = Record.FromString(payload).history.item
            pairs += [(".".join(item.nested_key) or item.key, json.loads(item.value_json)) for item in items]
            payload = b""
    return pairs
