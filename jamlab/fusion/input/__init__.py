"""From files and data frames, as people save them, to stages."""

from jamlab.fusion.input.loader import Input, Records, read_records

__all__ = ["Input", "Records", "read_records"]
