"""Writing the files that users ask for."""

import tempfile
from pathlib import Path

from goodflops.spec.errors import GoodflopsError


def write_file(path: Path, content: str | bytes) -> None:
    """Replace a file whole or not at all."""
    data = content if isinstance(content, bytes) else content.encode("utf-8", "replace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".goodflops-") as folder:
            draft = Path(folder) / "draft"
            draft.write_bytes(data)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise GoodflopsError("cannot_write", str(path), reason=error.strerror) from None
