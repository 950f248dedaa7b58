import math

import pytest
import yaml

from cltrain.spec.problems import ConfigError, Place
from cltrain.spec.reader import read_file, read_text
from cltrain.spec.values import plain
from cltrain.spec.writer import write_text


def read(text):
    problems = []
    value = read_text(text, Place("a.yaml", 1), problems)
    if problems:
        raise ConfigError(*problems)
    return value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-.5E+1", -5.0),
        ("010", 10),
        ("0o10", 8),
        ("0x1F", 31),
        ("-.inf", -math.inf),
        ("TRUE", True),
        ("~", None),
        ("'1'", "1"),
        ("!!str 1", "1"),
        *((word, word) for word in ("no", "NO", "off", "yes", "1:30", "2024-01-02")),
    ],
)
def test_scalars_follow_yaml_1_2(text, value):
    found = read(f"key: {text}")["key"]
    assert found == value
    assert isinstance(found, type(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    path = tmp_path / "a.yaml"
    path.write_bytes(newline.join(["# note", "a: é", "b:", "  - 1"]).encode(encoding))
    config = read_file(path, [])
    assert config == {"a": "é", "b": [1]}
    assert config["b"].places[0].line == 4


def test_windows_1252_is_read_with_a_warning(tmp_path):
    (tmp_path / "a.yaml").write_bytes("a: é".encode("cp1252"))
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read_file(tmp_path / "a.yaml", []) == {"a": "é"}


def test_tabs_that_do_not_indent_are_spaces():
    assert read("a:\t1\t# note\n\t\nb: [2,\t3]\t\nc: 'x\ty'") == {"a": 1, "b": [2, 3], "c": "x\ty"}


def test_anchors_and_merge_keys():
    assert read("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"a.yaml:3: 'a' is repeated \(also on line 1\)"),
        ("a:\n\tb: 1\n\tc: 2", "a.yaml:2: .*a tab.*\na.yaml:3: .*a tab"),
        ("a:\n\xa0\xa0b: 1", r"a.yaml:2: .*U\+00A0"),
        ("a:\n  b:\xa01\n  c: 2", r"a.yaml:2: .*U\+00A0"),
        ("```yaml\na: 1\n```", "a.yaml:1: backticks"),
        ("a:\n    b: 1\n  c: 2", "a.yaml:3: .*indent"),
        ("a:\n  b: 1\n    c: 2", "a.yaml:3: .*indent"),
        ("a: {b: 1\nc: 2", "a.yaml:1: the '{' lacks"),
        ("a: 1\nb:2\nc: 3", "a.yaml:2: .*space after the colon"),
        ("a: 'b\nc: 1", "a.yaml:1: a quote"),
        ('a: "C:\\data"', "a.yaml:1: a backslash"),
        ("a: 1\nb: \x07", "a.yaml:2: the control character"),
        ("a: 1\n---\nb: 2", "a.yaml:2: a config is one document"),
        ("a: !!python/name:math.pi x", "a.yaml:1: .*no tag"),
        ("a: &a [*a]", "a.yaml:1: no finished value"),
        ("[" * 200 + "]" * 200, "nested more than"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)), "aliases"),
    ],
    ids=range(17),
)
def test_mistakes_name_their_line(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_written_text_reads_back_under_both_yaml_versions():
    data = {"text": ["1e3", "010", "no", "off", "null", "0o7", "a: b"], "numbers": [1e-8, 10, 1e20, True]}
    assert plain(read(write_text(data))) == yaml.safe_load(write_text(data)) == data


@pytest.mark.parametrize(
    "text",
    [
        "a: &x [1, 010, 1e-3, no, '1', !!str 2, {b: é}]\nc:\t*x\nd:\n  - <<: {e: }\n  - |\n    text\n",
        "a: 1\na: 2\nb: [1\n",
        "a: 1\n b: 2\n",
        "a: !!python/none x\n",
        'a: "C:\\Users"\n',
        "a: \x01\n",
    ],
)
def test_a_long_text_reads_as_a_short_one(text):
    def outcome(text):
        try:
            value = read(text)
        except ConfigError as failure:
            return str(failure)
        return repr(value), value.places

    assert outcome(text + "#" * 20_000) == outcome(text)
