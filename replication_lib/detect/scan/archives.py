"""Read Inspect's .eval files: a zip archive with a JSON file for each sample."""

import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError, first_line
from ...text.files import in_natural_order, zstd
from ...text.json_records import DECODER, LARGEST_JSON
from ...text.records import Record, nested_record

# Inspect compresses with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile


def sample_records(path: Path, name: str) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(member) for member in archive.namelist()}  # a sample that was run again is there twice
            for member in in_natural_order(member for member in members if member.match("samples/*.json")):
                where = f"{member.as_posix()} in {name}"
                with archive.open(member.as_posix()) as file:
                    content = file.read(LARGEST_JSON + 1)
                if len(content) > LARGEST_JSON:
                    raise InputError(f"{where} unpacks to over {LARGEST_JSON:,} bytes, the limit. Leave it out.")
                yield nested_record(dict(DECODER.decode(content.decode())), where)
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        TypeError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
        zstd.ZstdError,
    ) as error:
        raise InputError(
            f"{name} is not a readable Inspect log ({first_line(error)}). Check that it is whole."
        ) from error
