import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from jamlab.errors import InputError
from jamlab.yaml_input import dump_yaml, parse_yaml, read_yaml

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 20)
)


def test_numbers_read_as_written():
    assert parse_yaml("[1e-3, 010, 5_000, .5, 1:30, None, 2024-01-02]", "") == [
        0.001,
        10,
        5000,
        0.5,
        "1:30",
        None,
        "2024-01-02",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_files(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("name: α\r\n\r\nsteps: 3\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {"name": "α", "steps": 3}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "expands to more than"),
        ("a: &a [*a]", "nest more than"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000)), "nest more than"),
        (f"a: &a {'x' * 20_000}\nb: [{', '.join(['*a'] * 1000)}]", "expand to 20,000,000 characters"),
        ("a: !!int [1]", "line 1.*expected a scalar"),
        ("a: !!bool maybe", "does not fit its tag"),
        ("a: !!timestamp soon", "does not fit its tag"),
        ("[" * 5000, "nested more than"),
        ("a: 1\nb: 2\na: 3", "line 3.*given twice"),
        ("a:\n\tb: 1", "line 2.*not tabs"),
        ("a:\xa01\nb: 2", "no-break spaces"),
        ("noise: [0, 0,75, 1,5]", "'0,75' could be one number or two"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        (b"name: \xb5s", "save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=f"file.*{cause}"):
        parse_yaml(text, "file")


@given(st.lists(st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none()))
def test_reads_what_yaml_writes(values):
    assert parse_yaml(yaml.safe_dump(values, default_flow_style=True), "") == values


TRICKY = st.sampled_from(["1e3", "none", "None", "08", "1_0", "yes", "1:30", "2024-01-02", "~", "", "0,75", "<<", "="])
SCALARS = TRICKY | st.text() | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none()


@settings(max_examples=200)
@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TRICKY | st.text(), inner), max_leaves=12))
def test_what_is_dumped_reads_back_as_it_was(value):
    assert repr(parse_yaml(dump_yaml({"value": value}).encode(), "")["value"]) == repr(value)
