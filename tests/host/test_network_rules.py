"""How the command line reads lists of rules. No sandbox starts, since its image is missing."""

import pytest

RULES = ["a.test", "*.b.test:443", "https://c.test/x#y,z z", "10.0.0.0/8"]


def complaint(cli, *flags):
    return cli("run", "--from", "absent", *flags, "--", "true", status=125).stderr


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "rules.txt").write_bytes(data)
        return tmp_path / "rules.txt"

    return save


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_list_as_people_save_it(cli, saved, line_end):
    lines = ["\ufeff# Hosts, one a line", *RULES, "", "  D.Test\t# why", "e.test, f.test,"]
    text = line_end.join(lines)
    for form in text, text + line_end:
        assert "'absent'" in complaint(cli, "--allow", form)
        assert "'absent'" in complaint(cli, "--allow-file", saved(form.encode()))
    last = f"line {len(lines) + 1}: cannot understand the network rule 'g..test'"
    path = saved(f"{text}{line_end}g..test".encode())
    assert f"--allow-file: {path}: {last}" in complaint(cli, "--allow-file", path)


@pytest.mark.parametrize(
    ("text", "splits"),
    [
        ("a.test,b..test", True),
        ("https://a.test,b..test", True),
        ("a.test,https://b..test/x", True),
        ("https://a.test/x,b..test", False),
        ("https://a.test?x,b..test", False),
        ("https://me:x,b..test@a.test", False),
    ],
)
def test_a_comma_within_a_url_starts_no_rule(cli, text, splits):
    assert ("b..test" if splits else "'absent'") in complaint(cli, "--allow", text)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# nothing yet\n\n", "it holds no rule"),
        ("a.test\r\n".encode("utf-16"), "save it as UTF-8"),
        (b"a.test\n" * 40_000, "larger than 256 KiB"),
        (b"a.test\n" * 20_000, "over 127 KiB"),
        (b"a.test\nb.test c.test\n", "line 2: cannot understand the network rule 'b.test c.test'"),
    ],
    ids=["empty", "UTF-16", "large", "many", "two hosts"],
)
def test_a_file_that_cannot_be_used(cli, saved, data, cause):
    assert cause in complaint(cli, "--allow-file", saved(data))


def test_a_missing_file(cli, tmp_path):
    assert "No such file" in complaint(cli, "--allow-file", tmp_path / "absent.txt")
    assert "Is a directory" in complaint(cli, "--allow-file", tmp_path)
