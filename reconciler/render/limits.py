"""How much a render may take. Each limit lies well above what real repositories hold."""

MIB = 1024 * 1024

FILE_BYTES = 64 * MIB
INPUT_BYTES = 256 * MIB
FOLDER_ENTRIES = 200_000
NESTING = 128
ALIAS_BYTES = 16 * MIB
DOWNLOAD_BYTES = 128 * MIB
REMOTE_SCHEMAS = 100
TOOL_SECONDS = 120.0
TOOL_OUTPUT_BYTES = 64 * MIB

FILE_TOO_LARGE = f"the file is larger than the limit of {FILE_BYTES // MIB} MiB. Split it."
NESTED_TOO_DEEPLY = f"values are nested deeper than the limit of {NESTING} levels"
