"""Record the present code as ours. An edited notebook is marked and not judged, and an edited library starts anew."""

from replication_lib.runs.notebook_files import SEALS, notebook_paths, seal
from replication_lib.store import LIBRARY_SEAL, library_seal

lines = [f'{name} = "{seal(path)}"' for name, path in notebook_paths().items()]
SEALS.write_text("\n".join(["# A digest of each section's code. scripts/seal.py writes this file.", *lines, ""]))
LIBRARY_SEAL.write_text(library_seal() + "\n")
