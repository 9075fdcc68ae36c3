"""Print the size of the wheel named as the argument, and fail if it is over the limit."""

import sys
from pathlib import Path

LIMIT_BYTES = 3_000_000

wheel = Path(sys.argv[1])
size = wheel.stat().st_size
print(f"{wheel.name}: {size:,} bytes")
if size >= LIMIT_BYTES:
    sys.exit(f"a wheel must be under {LIMIT_BYTES:,} bytes")
