"""Libraries raise all manner of things for a damaged file. Here each becomes an `InputError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gnnmed.errors import InputError

COPY_AGAIN = "It may be cut short; copy it again."


@contextmanager
def damage_reported(path: Path, rule: str, mend: str) -> Iterator[None]:
    """A file that is missing or closed to the user is not damaged, and keeps its `OSError`."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = (str(error) or type(error).__name__).splitlines()[0][:200].rstrip(".:")
        raise InputError(f"{rule}: {cause}.", file=path, mend=mend) from None
