"""The progress bar: work done, and time left."""

import sys

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # otherwise tqdm leaves a thread running


def progress_bar(total: int, title: str, show: bool | None = None, unit: str = "fits") -> tqdm:
    """By default it appears on terminals and in notebooks, once the work has taken a second."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _Bar(
        total=total,
        unit=unit,
        desc=title,
        bar_format="{desc}: {n:,}/{total:,} {unit} |{bar}| {elapsed} gone, {remaining} left",
        disable=not (is_watched if show is None else show),
        delay=0 if show else 1,
        leave=bool(show),
        smoothing=0,
        miniters=1,
    )
