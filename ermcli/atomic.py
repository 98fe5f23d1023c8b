"""Write a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ermcli.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A device or a pipe must be written to, never replaced.
            with Path(path).open("wb") as file:
                yield file
        else:
            with _staged(Path(path).resolve()) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


@contextmanager
def _staged(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".erm-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
