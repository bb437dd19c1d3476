"""`erase` and `compact`: the only commands that delete. docs/store.md says how they keep out of others' way."""
