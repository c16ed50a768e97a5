"""Reading YAML as people type it, within fixed limits, and writing YAML that reads back the same.

PyYAML first composes a graph of nodes, in which an alias is a second reference to one node, and then constructs values
from it. Between the two steps `_check` measures what the aliases would expand to, so that a small file cannot fill the
memory, and refuses repeated keys and decimal commas.
"""

import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from jamlab.errors import InputError
from jamlab.files import user_path

MAX_BYTES = 8_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 32
MAX_CHARACTERS = 2 * MAX_BYTES  # with every alias written out

_INT = "tag:yaml.org,2002:int"
_FLOAT = "tag:yaml.org,2002:float"
_NULL = "tag:yaml.org,2002:null"
_DATE = "tag:yaml.org,2002:timestamp"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()


class _Size(NamedTuple):
    """Of a node, with every alias in it written out."""

    values: int
    characters: int
    levels: int  # beneath the node itself


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 1e-3 as text, 010 as 8 and 1:30 as 90. This loader reads numbers as written."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        initial: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT, _DATE)]
        for initial, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(str(loader.construct_scalar(node)).replace("_", ""))


# A resolver has a tag, a pattern, and the characters that a match can start with.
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
        initial: [*resolvers, *yaml.SafeDumper.yaml_implicit_resolvers.get(initial, ())]
        for initial, resolvers in _Loader.yaml_implicit_resolvers.items()
    }

    def ignore_aliases(self, data: object) -> bool:
        return True

    def analyze_scalar(self, scalar: str) -> Any:
        analysis = super().analyze_scalar(scalar)
        if not scalar.isprintable():  # only double quotes keep every kind of line break
            analysis.allow_flow_plain = analysis.allow_block_plain = analysis.allow_single_quoted = False
        return analysis


def dump_yaml(content: object) -> str:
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
    """The content of a YAML text. Error messages call it `source`."""
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root, {}, 0)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(error, content, source)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: not readable as text ({error.reason}); save it as UTF-8") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: broken YAML: {error}") from None
    except (LookupError, AttributeError, TypeError, OverflowError):  # PyYAML's constructors trust a tag
        raise InputError(f"{source}: broken YAML: a value does not fit its tag, such as !!bool or !!float") from None


def _syntax_message(error: yaml.MarkedYAMLError, content: bytes | str, source: str) -> str:
    """The line and the cause, with a hint where the likely culprit cannot be seen in an editor."""
    mark = error.problem_mark or error.context_mark
    place = f"{source}, line {mark.line + 1}" if mark else source
    cause = ", ".join(part for part in (error.context, error.problem) if part)
    message = f"{place}: broken YAML: {cause}"
    if r"'\t'" in cause:
        message += " (indent with spaces, not tabs)"
    encoded = content.encode() if isinstance(content, str) else content
    if _NO_BREAK_SPACE in encoded:
        message += " (it holds no-break spaces, as pasted text does; replace them with plain ones)"
    return message


def _check(node: yaml.Node, sizes: dict[int, _Size], depth: int) -> _Size:
    """Check a node and all beneath it. `sizes` has those already checked, by `id`, so that no alias is expanded."""
    known = sizes.get(id(node))
    levels_beneath = known.levels if known else 0
    if depth + levels_beneath > MAX_DEPTH:
        raise yaml.YAMLError(f"aliases nest more than {MAX_DEPTH} levels deep")
    if known:
        return known

    children: list[yaml.Node] = []
    characters = 0
    if isinstance(node, yaml.SequenceNode):
        children = node.value
        _refuse_decimal_commas(node)
    elif isinstance(node, yaml.MappingNode):
        children = list(itertools.chain.from_iterable(node.value))  # each key, and its value
        _refuse_repeated_keys(node)
    else:
        characters = len(node.value)

    values = 1
    levels = 0
    for child in children:
        size = _check(child, sizes, depth + 1)
        values += size.values
        characters += size.characters
        levels = max(levels, size.levels + 1)
    if values > MAX_VALUES:
        raise yaml.YAMLError(f"it expands to more than {MAX_VALUES:,} values")
    if characters > MAX_CHARACTERS:
        raise yaml.YAMLError(f"its aliases expand to {characters:,} characters; the limit is {MAX_CHARACTERS:,}")
    sizes[id(node)] = _Size(values, characters, levels)
    return sizes[id(node)]


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)


def _refuse_decimal_commas(sequence: yaml.SequenceNode) -> None:
    """`[0, 0,75, 1,5]` is valid YAML for five integers, but was meant as three numbers. `[1,2,3]` is left alone."""
    tight_pairs = []  # integers with nothing but a comma between them
    has_spaces = False
    for left, right in itertools.pairwise(sequence.value):
        gap = right.start_mark.index - left.end_mark.index
        if gap > 1:
            has_spaces = True
        elif gap == 1 and left.tag == right.tag == _INT:
            tight_pairs.append((left, right))
    if tight_pairs and has_spaces:
        whole, fraction = tight_pairs[0]
        raise yaml.MarkedYAMLError(
            problem=f"'{whole.value},{fraction.value}' could be one number or two; "
            "write a decimal point, or a space after the comma",
            problem_mark=whole.start_mark,
        )
