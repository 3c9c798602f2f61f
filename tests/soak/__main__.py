"""python -m soak FAULTS SECONDS SEED, which is what `invoke soak` runs."""

import sys

from .run import soak

counts, findings = soak(*map(int, sys.argv[1:]))
for name, count in counts.items():
    print(f"{count:>9}  {name}")
print(*findings or ["Every check passed."], sep="\n")
sys.exit(bool(findings))
