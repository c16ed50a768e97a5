"""Prints the lowest version of each dependency that pyproject.toml allows, for `make test-floors`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["s3"]:
    print(re.sub(r">=([^,]+).*", r"==\1", requirement))
