"""Small projects of dumps and logs, and short ways to look at them."""

from replay_pipeline_tests.support import tuples

BY_NAME = '{ filename = "%Y-%m-%d" }'


def stock(folder, settings="", *, kind="dump", available=BY_NAME, columns="", path="data/*.csv", **project):
    """A source `stock` of amounts by id, with no revisions."""
    source = f'[sources.stock]\npath = "{path}"\nkind = "{kind}"\nkey = ["id"]\navailable = {available}\n{settings}'
    return folder.configure(f'{source}\n[sources.stock.columns]\nid = "text"\namount = "integer"\n{columns}', **project)


def drop(folder, name, *rows, header="id,amount"):
    """Write a file. A name that is a number is that day of January 2026."""
    name = f"2026-01-{name:02}.csv" if isinstance(name, int) else name
    return folder.write(f"data/{name}", "\n".join([header, *rows, ""]))


def amounts(folder, at, source="stock", **options):
    at = f"2026-01-{at:02}" if isinstance(at, int) else at
    return dict(tuples(folder.api.asof(source, at, **options), "id", "amount"))


def ingested(folder, *arguments, **options):
    return [result.status for result in folder.api.ingest(*arguments, **options)]


def refusal(folder, *arguments, **options):
    """Ingest, and return the message of the one refusal."""
    (error,) = [result.error for result in folder.api.ingest(*arguments, **options) if result.status == "refused"]
    return error


def gap_days(folder, source="stock"):
    """Backfill a source without ingesting, and return the days that were skipped."""
    outcomes = folder.api.backfill(select=source, workers=1)
    return [int(outcome.partition[-2:]) for outcome in outcomes if outcome.status == "skipped"]


def stored_files(folder):
    files = (file for file in (folder.root / ".replay").rglob("*") if file.is_file())
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}
