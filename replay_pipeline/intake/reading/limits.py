"""How large an input may be. Each is far above what real files need, and is stated in docs/files.md."""

LINE_BYTES = 4_000_000
COLUMNS = 4_096
TITLE_LINES = 100
JSON_DEPTH = 100
JSON_RECORD_BYTES = 16_000_000
JSON_WRAPPER_BYTES = 256_000_000
GZIP_BYTES = 20_000_000_000
XLSX_BYTES = 1_000_000_000
SHEET_CELLS = 30_000_000
