"""Settings in few words, for tables, legends and the names of folders and runs."""

from collections.abc import Iterable, Mapping
from typing import Any

from jamlab.settings import value_text


def label(params: Mapping[str, Any], among: Iterable[str] = ()) -> str:
    """A setting in few words, such as `noise=0.75 sac-adper`. Keys lose their section unless that would confuse."""
    keys = {*params, *among}
    words = []
    for key, value in params.items():
        short = key.partition(".")[2] or key
        text = value_text(value)
        if short == "id":
            words.append(text)
        else:
            words.append(f"{key if {f'env.{short}', f'algorithm.{short}'} <= keys else short}={text}")
    return " ".join(words)
