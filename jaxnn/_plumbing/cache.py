"""JAX's persistent compilation cache, in a folder that only the user can write."""

import os
import stat
import warnings
from pathlib import Path

import platformdirs

from jaxnn.errors import JaxnnWarning


def enable_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Keeps compiled programs on disk, so that later processes start seconds sooner. Returns the folder.

    This changes JAX's global configuration. The folder is the one given, or else JAX's own
    (`JAX_COMPILATION_CACHE_DIR`), or else `jaxnn` in the user's cache folder. Its entries are executable, so a
    folder that others can write is not used: that, or one that cannot be made, gives a warning and None.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    path = Path(
        folder or jax.config.values["jax_compilation_cache_dir"] or platformdirs.user_cache_dir("jaxnn")
    ).expanduser()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
            raise PermissionError("other users can write to it")
    except OSError as error:
        warnings.warn(f"Compiled programs will not be kept in {path}: {error}.", JaxnnWarning, stacklevel=2)
        return None
    compilation_cache.reset_cache()
    compilation_cache.set_cache_dir(str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return path
