"""Where this machine keeps Postgres's programs. `python -m jorel.dev.programs` prints the folder, or fails."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from jorel.errors import JorelError

OLDEST_VERSION = 14
_INSTALL_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def find_programs(version: int | None = None) -> Path:
    """The folder with `initdb` and `postgres`. Existing data needs the major `version` that made it."""
    for folder in _candidates():
        found = _version_in(folder)
        if found == version or (version is None and found >= OLDEST_VERSION):
            return folder
    wanted = f"Postgres {version}, which made the existing data," if version else f"Postgres {OLDEST_VERSION} or later"
    command = "brew install postgresql@17" if sys.platform == "darwin" else "sudo apt-get install postgresql"
    raise JorelError(f"{wanted} is not installed: install it (`{command}`), or set JOR_EL_POSTGRES_URL")


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("initdb"):
        yield Path(on_path).resolve().parent
    if pg_config := shutil.which("pg_config"):
        yield Path(_output(pg_config, "--bindir"))
    for pattern in _INSTALL_PATTERNS:
        yield from sorted(Path("/").glob(pattern), reverse=True)
    yield Path(sys.prefix, "postgres", "bin").resolve()  # conda-forge's build, from `make install`


def _version_in(folder: Path) -> int:
    if not all((folder / program).is_file() for program in ("initdb", "postgres")):
        return 0
    match = re.search(r"\d+", _output(str(folder / "postgres"), "--version"))
    return int(match[0]) if match else 0


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    try:
        print(find_programs())
    except JorelError as error:
        sys.exit(str(error))
