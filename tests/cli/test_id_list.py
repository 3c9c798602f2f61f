"""Reading the file of `erase --from`. Whether an id fits its kind is in test_erase.py."""

import pytest

from pg_retention.erasure.id_list import IdList
from pg_retention.errors import Failure


@pytest.fixture
def read(tmp_path):
    def read(content, fits=str.isdigit, column=None, has_header=None):
        path = tmp_path / "ids.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [e.id for e in IdList(str(path), column, has_header).entries(fits, ["e_mail"])]

    return read


def any_text(_):
    return True


@pytest.mark.parametrize(
    "content",
    [
        "7\n42",
        "\ufeffuser_id\r\n7\r\n\r\n42\r\n",
        '"User ID"\r"7" \r "42"\r',
        "\n\n 7\u00a0\n\t\n'42'\n",
        "sep=;\nid;;\n7;;\n;;\n42;;\n",
        ",id\n,7\n,\u201c42\u201d\n",
    ],
)
def test_a_list_is_read_however_it_was_saved(read, content):
    assert read(content) == ["7", "42"]


@pytest.mark.parametrize("mark", ",;\t")
def test_one_column_of_several_is_read_only_by_its_name(read, mark):
    content = 'Ticket|ID|Note\n1|7|"a, b;\nc"\n2|42|\n'.replace("|", mark)
    assert read("id,note\n7,a;\tb\n", column="id") == ["7"]
    assert read(content, column="id") == ["7", "42"]
    with pytest.raises(Failure, match="more than one column at line 1"):
        read(content)
    with pytest.raises(Failure, match='has no columns "user"'):
        read(content, column="user")
    with pytest.raises(Failure, match=r"line 5 .* has 2 columns"):
        read(f"{content}3{mark}9\n", column="id")
    with pytest.raises(Failure, match=r"line 5 .* has nothing in"):
        read(f"{content}3{mark}{mark}\n", column="id")


@pytest.mark.parametrize(
    ("content", "fits"),
    [
        ("admin\nbob\n", any_text),
        ("email\nbob\n", any_text),
        ("bob\na@b.c\n", any_text),
        ("4x\n7\n", str.isdigit),
    ],
)
def test_a_first_line_that_could_be_either_is_not_guessed(read, content, fits):
    with pytest.raises(Failure, match=r"line 1 .* could be a header or an id"):
        read(content, fits)
    assert read(content, fits, has_header=False) == content.split()
    assert read(content, fits, has_header=True) == content.split()[1:]


def test_addresses_need_no_option_with_or_without_the_name_of_their_column(read):
    assert read("E-Mail\na@b.c\n", any_text) == read("a@b.c\n", any_text) == ["a@b.c"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no ids"),
        ("id\n\n", "has no ids"),
        ('7\n"42\n9\n', "line 2 .* is not valid CSV"),
        ("7\n4\u200b2\n", "line 2 .* invisible"),
        ("7\n\ufeff42\n", "line 2 .* invisible"),
        ("7\n1.23457E+11\n", "line 2 .* rounded"),
        ("7\n1,234\n", "more than one column at line 2"),
        ("7\n42\n".encode("utf-16"), "not UTF-8"),
        ("7\n42\n".encode("utf-16-le"), "invisible"),
    ],
)
def test_what_could_be_misread_is_refused_by_its_line(read, content, cause):
    with pytest.raises(Failure, match=cause):
        read(content)
