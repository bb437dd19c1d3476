import gzip
import io
import random
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replay_pipeline.errors import InputError

COLUMNS = {"id": "integer", "at": "timestamp", "x": "decimal(6,2)", "note": "text"}
CSV = b'id,at,x,note\n1,2026-01-01 10:00,1.5,"a, ""b"""\n2,2026-01-02T10:00Z,2,c\n'
JSON = b'{"id": 1, "at": "2026-01-01", "x": 1.5, "note": "a"}'
ROUNDS = 25


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(content) + 1)
        new = chance.choice([b"", chance.randbytes(1), bytes([chance.choice(b'",;\n\r\t\0 .-e9[{}\\')])])
        content[at : at + chance.choice([0, 1, 1, len(new), 8])] = new
    return bytes(content)


@pytest.mark.parametrize("name", ["f.csv", "f.csv.gz", "f.json", "f.jsonl", "f.parquet", "f.xlsx"])
def test_damaged_bytes_give_a_table_or_a_refusal(read, xlsx, name):
    row = [1, "2026-01-01", 1.5, "a"]
    pq.write_table(pa.table([[cell] for cell in row], list(COLUMNS)), parquet := io.BytesIO())
    content = {
        "f.csv": CSV,
        "f.csv.gz": gzip.compress(CSV, mtime=0),
        "f.json": b"[%b, %b]" % (JSON, JSON),
        "f.jsonl": b"%b\n%b\n" % (JSON, JSON),
        "f.parquet": parquet.getvalue(),
        "f.xlsx": xlsx(data=[list(COLUMNS), row]),
    }[name]
    chance = random.Random(name)
    for _ in range(ROUNDS):
        with suppress(InputError):
            read.rows(mutated(content, chance), COLUMNS, name, "Europe/Oslo", moment="at")
