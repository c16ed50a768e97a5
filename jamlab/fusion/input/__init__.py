"""From files and data frames, as people save them, to stages.

`loader.read_records` takes each source through these steps:

| Step | Modules | Result |
|---|---|---|
| Find the header, and gather the cells below it | `table_files`, `header`, `tables` | A `Table` of `Column`s |
| Say which columns hold the stage, the level and the outcome | `layout` | A `Layout` |
| Set aside rows without trials, and read the rest | `rows`, `counts`, `cells`, `units` | `Entries` |
| Find groups and conditions in the further columns | `grouping`, `further_columns`, `labels` | |
| Add up the counts | `stages` | A `Stage` for each stage and condition |
"""

from jamlab.fusion.input.loader import Input, Records, read_records

__all__ = ["Input", "Records", "read_records"]
