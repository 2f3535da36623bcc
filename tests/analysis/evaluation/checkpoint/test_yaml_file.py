import pytest

from truelag import TruelagError
from truelag.analysis.evaluation.checkpoint.yaml_file import read_yaml

BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(20))


@pytest.fixture
def read(extra, write):
    extra("yaml")
    return lambda text, **options: read_yaml(write(text, "deploy.yaml", **options))


def test_no_tag_is_executed(read, tmp_path):
    made = str(tmp_path / "made")
    text = f"""
a: !!python/object/apply:os.mkdir [{made}]
b: !!python/object/new:os.mkdir {{args: [{made}]}}
c: !!python/name:no_such.function ''
d: !!python/object/apply:builtins.slice [null, null, null]
e: !!python/tuple [1, 2]
f: !mine text
"""
    assert read(text) == {
        "a": [made],
        "b": {"args": [made]},
        "c": "no_such.function",
        "d": None,
        "e": [1, 2],
        "f": "text",
    }
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_values_read_as_in_unitrees_code_however_the_file_was_saved(read, encoding):
    text = "# µs\r\na: &one {x: 2e-2, y: '2e-2'}\r\nb: {<<: *one, y: [.*, 1,]}\r\nc: !!float 1\r\n"
    expected = {"a": {"x": 0.02, "y": "2e-2"}, "b": {"x": 0.02, "y": [".*", 1]}, "c": 1}
    assert read(text, encoding=encoding) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no keys"),
        ("a: 1\nb: [1\nc: 2", "line 3: not valid YAML"),
        ("a: 1\na: 2", "line 2 gives 'a' a second value"),
        ("a: &a [*a]", "nested over 32 deep"),
        ("a: " + "[" * 2000, "nested over 32 deep"),
        (BOMB, "over 200,000 values"),
        ("#" * 2_000_000, "over 1 MB"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(read, text, message):
    with pytest.raises(TruelagError, match=rf"deploy\.yaml.*{message}"):
        read(text)
