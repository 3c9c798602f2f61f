"""python -m soak FAULTS SECONDS SEED [FORM], which is what `invoke soak` runs."""

import sys

import forms

from .run import soak

forms.chosen = sys.argv[4] if sys.argv[4:] else "extension"
counts, findings = soak(*map(int, sys.argv[1:4]))
for name, count in counts.items():
    print(f"{count:>9}  {name}")
print(*findings or ["Every check passed."], sep="\n")
sys.exit(bool(findings))
