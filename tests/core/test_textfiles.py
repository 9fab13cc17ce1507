import pytest

from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import read_text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("кошка\nсобака\nлошадь\nптица\n", "cp1251"),  # noqa: RUF001
        ("file,label\na.png,猫\nb.png,犬\nc.png,ねこ\n", "shift_jis"),
        ("猫\n狗\n飞机\n汽车\n", "gbk"),
        ("Müller\nStraße\nÄpfel\n", "cp1252"),
        ("½ ° µ\n", "utf-8"),
        ("cat\n" * 100_000 + "café\n", "utf-8"),
        ("x+ABCDEFGH-y\n", "ascii"),
        ("café\n", "utf-8-sig"),
        ("café\n", "utf-16"),
        ("", "ascii"),
    ],
    ids=lambda value: value[:9],
)
def test_text_is_read_as_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "names.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "names.txt") == text


def test_what_is_not_text_is_refused_and_not_garbled(tmp_path):
    (tmp_path / "names.txt").write_bytes(bytes(range(256)))
    with pytest.raises(UsageError, match=r"names\.txt: .* it as UTF-8"):
        read_text(tmp_path / "names.txt")
