"""Sphinx settings for `make docs`. The source is the whole repository, so links work there and on the site alike."""

import re
import shutil
from pathlib import Path

from sphinx.util.logging import getLogger

from jamlab import __version__, algorithms, envs, experiments, fusion
from jamlab.settings import Settings

project = "jamlab"
release = __version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md"]
exclude_patterns = [".*", "build", "runs"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"  # docstrings mark code with single backticks
myst_heading_anchors = 4
autodoc_default_options = {"members": True, "imported-members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 100
html_theme = "furo"
html_title = f"jamlab {release}"
html_show_copyright = False

LOADED_FROM_OUTSIDE = re.compile(r"""(?:<link\b[^>]*\bhref=|\bsrc=|url\(|@import )["']?((?:https?:)?//[^"') >]+)""")


def load_public_names(app):
    """Autodoc sees only names that are loaded, and passes over those without a docstring in silence."""
    for package in (algorithms, envs, experiments, fusion):
        for name in package.__all__:
            value = vars(package)[name] = getattr(package, name)
            if callable(value) and not value.__doc__:
                getLogger(__name__).warning("%s.%s has no docstring", package.__name__, name)


def show_defaults(app, kind, name, value, options, signature, returned):
    """A settings class is shown as its keys and their defaults, without pydantic's annotations."""
    if isinstance(value, type) and issubclass(value, Settings):
        keys = [
            key if field.is_required() else f"{key}={field.get_default(call_default_factory=True)!r}"
            for key, field in value.model_fields.items()
        ]
        return f"(*, {', '.join(keys)})", None
    return None


def list_pages(app, name, source):
    """The site's menu is the README's table of pages. A page that is missing there fails the build."""
    if name == root_doc:
        pages = re.findall(r"^\| \[[^]]+\]\(([^)]+)\.md\)", source[0], re.MULTILINE)
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *pages, "```"])


def add_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def refuse_outside_loads(app, error):
    """The site must work on a closed network, and tell nobody who reads it."""
    for path in Path(app.outdir).rglob("*"):
        if path.suffix in (".html", ".css"):
            for address in LOADED_FROM_OUTSIDE.findall(path.read_text(encoding="utf-8")):
                getLogger(__name__).warning("%s loads %s", path, address)


def setup(app):
    app.connect("builder-inited", load_public_names)
    app.connect("autodoc-process-signature", show_defaults)
    app.connect("source-read", list_pages)
    app.connect("build-finished", add_index)
    app.connect("build-finished", refuse_outside_loads)
