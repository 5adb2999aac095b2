"""Record the notebooks' present code as ours. Any other code is marked as edited, and is not judged."""

from replication_lib.runs.notebook_files import SEALS, notebook_paths, seal

lines = [f'{name} = "{seal(path)}"' for name, path in notebook_paths().items()]
SEALS.write_text("\n".join(["# A digest of each section's code. scripts/seal.py writes this file.", *lines, ""]))
