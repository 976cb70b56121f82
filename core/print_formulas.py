"""Build step: prints the scalar formulas as C++ into the folder given."""

import sys
from pathlib import Path

# `wherry` cannot be imported before it is built, so its formulas are imported as a package of their own.
sys.path.append(str(Path(__file__).parent / "src" / "wherry"))

from _formulas import cpp

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for name, text in {"formulas.h": cpp.header(), "loops.cpp": cpp.loops()}.items():
    path = folder / name
    if not path.exists() or path.read_text() != text:  # an unchanged file is not compiled again
        path.write_text(text)
