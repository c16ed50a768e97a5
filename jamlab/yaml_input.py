"""Reading YAML as people type it, within fixed limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from jamlab.errors import InputError
from jamlab.files import user_path

MAX_BYTES = 8_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 32
MAX_CHARACTERS = 2 * MAX_BYTES  # with every alias written out

_INT, _FLOAT, _NULL = (f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "null"))
_DATE = "tag:yaml.org,2002:timestamp"


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 1e-3 as text, 010 as 8 and 1:30 as 90. This loader reads numbers as written."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [entry for entry in entries if entry[0] not in (_INT, _FLOAT, _DATE)]
        for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _whole_number(loader: _Loader, node: Any) -> int:
    return int(str(loader.construct_scalar(node)).replace("_", ""))


_Loader.add_implicit_resolver(_INT, re.compile(r"[-+]?\d[\d_]*$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _FLOAT,
    re.compile(r"[-+]?((\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf|\.nan)$"),
    list("-+.0123456789"),
)
_Loader.add_implicit_resolver(_NULL, re.compile(r"(none|None|NONE)$"), list("nN"))
_Loader.add_constructor(_INT, _whole_number)


class _Dumper(yaml.SafeDumper):
    """Quotes a text that this loader, or any that follows YAML 1.1, would read as something else."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [*entries, *yaml.SafeDumper.yaml_implicit_resolvers.get(first, ())]
        for first, entries in _Loader.yaml_implicit_resolvers.items()
    }

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def analyze_scalar(self, scalar: str) -> Any:
        analysis = super().analyze_scalar(scalar)
        if not scalar.isprintable():  # only double quotes keep every kind of line break
            analysis.allow_flow_plain = analysis.allow_block_plain = analysis.allow_single_quoted = False
        return analysis


def dump_yaml(content: Any) -> str:
    """YAML that `parse_yaml` reads back as `content`."""
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)


def read_yaml(path: Path) -> Any:
    """The content of a YAML file, or an `InputError` that names the line and the cause."""
    try:
        with user_path(path).open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
    return parse_yaml(content, str(path))


def parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root, {}, 0)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f", line {mark.line + 1}" if mark else ""
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        hint = " (indent with spaces, not tabs)" if r"'\t'" in cause else ""
        if b"\xc2\xa0" in (content.encode() if isinstance(content, str) else content):
            hint += " (it holds no-break spaces, as pasted text does; replace them with plain ones)"
        raise InputError(f"{source}{place}: broken YAML: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: not readable as text ({error.reason}); save it as UTF-8") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: broken YAML: {error}") from None
    except (LookupError, AttributeError, TypeError, OverflowError):  # PyYAML's constructors trust a tag
        raise InputError(f"{source}: broken YAML: a value does not fit its tag, such as !!bool or !!float") from None


def _check(node: yaml.Node, known: dict[int, tuple[int, int, int]], depth: int) -> tuple[int, int, int]:
    """The values, characters and levels that aliases would expand to, without expanding. Refuses repeated keys."""
    if depth + known.get(id(node), (0, 0, 0))[2] > MAX_DEPTH:
        raise yaml.YAMLError(f"aliases nest more than {MAX_DEPTH} levels deep")
    if id(node) in known:
        return known[id(node)]
    children: list[yaml.Node] = []
    if isinstance(node, yaml.SequenceNode):
        children = node.value
        _refuse_decimal_commas(node)
    elif isinstance(node, yaml.MappingNode):
        children = [child for pair in node.value for child in pair]
        _refuse_repeated_keys(node)
    own = (1, len(node.value) if isinstance(node, yaml.ScalarNode) else 0, -1)
    values, characters, levels = zip(own, *(_check(child, known, depth + 1) for child in children), strict=True)
    known[id(node)] = sum(values), sum(characters), 1 + max(levels)
    if sum(values) > MAX_VALUES:
        raise yaml.YAMLError(f"it expands to more than {MAX_VALUES:,} values")
    if sum(characters) > MAX_CHARACTERS:
        raise yaml.YAMLError(f"its aliases expand to {sum(characters):,} characters; the limit is {MAX_CHARACTERS:,}")
    return known[id(node)]


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)


def _refuse_decimal_commas(sequence: yaml.SequenceNode) -> None:
    """`[0, 0,75, 1,5]` is valid YAML for five integers, but was meant as three numbers."""
    pairs = list(zip(sequence.value, sequence.value[1:], strict=False))
    tight = [(a, b) for a, b in pairs if b.start_mark.index - a.end_mark.index == 1 and a.tag == b.tag == _INT]
    spaced = any(b.start_mark.index - a.end_mark.index > 1 for a, b in pairs)
    if tight and spaced:
        whole, fraction = tight[0]
        raise yaml.MarkedYAMLError(
            problem=f"'{whole.value},{fraction.value}' could be one number or two; "
            "write a decimal point, or a space after the comma",
            problem_mark=whole.start_mark,
        )
