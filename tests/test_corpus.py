import csv
import gzip
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

import replication_lib as rl
from replication_lib.text.prompts import draw_prompts

TEXTS = ["null", "NA", "007", "2024-01-02", ' Indented, "quoted"; and\non two\tlines', "café 猫\u2028x", "a | text | b"]


def as_csv(rows, separator=","):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)
    return file.getvalue()


def table(separator=",", header=("id", "text")):
    return as_csv([header, *enumerate(TEXTS)], separator)


JSONL = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
FILES = {
    "plain.csv": table(),
    "semicolons.csv": table(";"),
    "tabs.tsv": table("\t"),
    "byte order mark.CSV": "\ufeff" + as_csv([["text", "id"], *([text, 1] for text in TEXTS)]),
    "windows [1].csv": table().replace("\n", "\r\n"),
    "header case.csv": table(header=("ID", " Text")),
    "title.csv": "My texts\nExported on Monday, by me\n\n" + table(";"),
    "empty rows.csv": table().replace("\n1,", "\n,\n\n1,") + ",\n",
    "one column.csv": as_csv([["text"], *([text] for text in TEXTS)]),
    "one column of a semicolon sheet.csv": as_csv([["text"], *([text] for text in TEXTS)], ";"),
    "one column with a title.csv": "My texts\n\n" + as_csv([["text"], *([text] for text in TEXTS)]),
    "plain.jsonl": JSONL,
    "gaps.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "zipped.jsonl.gz": JSONL,
    "zipped.csv.gz": table(),
    "from a chat.csv": "```csv\n" + as_csv([["text"], *([text] for text in TEXTS)]) + "```\n",
    "objects.json": json.dumps([{"Text": text, "score": float("nan")} for text in TEXTS], indent=2),
    "strings.json.gz": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": [{"text": text} for text in TEXTS]}),
    "wrapped beside scores.json": json.dumps({"scores": [{"mean": 1}], "data": [{"text": text} for text in TEXTS]}),
    "columns.json": json.dumps({"text": TEXTS, "id": list(range(len(TEXTS)))}),
    "named columns.json": json.dumps({"columns": ["text"], "data": [{"text": text} for text in TEXTS]}),
    "lines.json": JSONL,
    "joined.jsonl": "".join("\ufeff" + line + "\n" for line in JSONL.split("\n")),
    "joined.csv": "".join("\ufeff" + as_csv([["text", "id"], [text, 1]]) for text in TEXTS),
    **{
        f"pandas {orient}.json": pd.DataFrame({"id": 1, "text": TEXTS}).to_json(orient=orient)
        for orient in ("columns", "records", "split", "table")
    },
}


def write(path, content):
    data = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" and isinstance(content, str) else data)
    return path


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them_give_the_same_texts(tmp_path, name):
    assert rl.load_corpus(write(tmp_path / name, FILES[name])) == TEXTS


@settings(max_examples=150)
@given(
    st.lists(st.text('ab ,;|\t"\n', min_size=1).filter(lambda text: "a" in text), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([["text"], ["text", "id"], ["id", "text"]]),
)
def test_any_texts_survive_a_spreadsheet(tmp_path_factory, texts, separator, header):
    rows = [[text if name == "text" else "1" for name in header] for text in texts]
    path = write(tmp_path_factory.getbasetemp() / "any texts.csv", as_csv([header, *rows], separator))
    lines_of_rows = ["\t".join(row).split("\n") for row in rows if separator == "\t" and len(row) > 1]
    if any(lines[1:] and all(line.count("\t") == 1 and '"' not in line for line in lines) for lines in lines_of_rows):
        with pytest.raises(rl.InputError, match="look like rows"):
            rl.load_corpus(path)
    else:
        assert rl.load_corpus(path) == texts


def test_parquet_text_and_another_column(tmp_path):
    pd.DataFrame({"body": [*TEXTS, None]}).to_parquet(tmp_path / "a [1].parquet")
    assert rl.load_corpus(tmp_path / "a [1].parquet", column="body") == [*TEXTS, ""]
    assert rl.load_corpus(write(tmp_path / "a.txt", " one, two\r\n\r\n007")) == [" one, two", "007"]


def test_a_workbook_gives_the_column_of_each_visible_sheet_that_has_it(tmp_path, monkeypatch):
    book = Workbook()
    sheets = {"notes": [["by", "me"]], "a": [["Text"], [], ["id", "Text"], *enumerate(TEXTS), [], [9, 1.5]]}
    for name, rows in (sheets | {"b": [["text"], ["more_x000D_\nlines"]], "old": [["text"], ["hidden"]]}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    sheet.sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    assert rl.load_corpus(tmp_path / "a.xlsx") == [*TEXTS, "1.5", "more\nlines"]
    with pytest.raises(rl.InputError, match="It has: by, me, id, Text"):
        rl.load_corpus(tmp_path / "a.xlsx", column="body")
    monkeypatch.setattr("replication_lib.text.workbooks.LARGEST_WORKBOOK", 100)
    with pytest.raises(rl.InputError, match="over 100 bytes, the limit"):
        rl.load_corpus(tmp_path / "a.xlsx")


def test_a_folder_gives_a_document_for_each_text_file_as_people_count(tmp_path):
    folder = tmp_path / "my texts [1]"
    (folder / ".git").mkdir(parents=True)
    for number, text in enumerate(TEXTS):
        write(folder / f"answer {5 * number}.TXT", "\ufeff" + (text + "\n").replace("\n", "\r\n"))
    for name in (".git/notes.txt", "Thumbs.db", "index.csv"):
        write(folder / name, "not a document")
    with pytest.warns(UserWarning, match="Left out: 1, such as index.csv"):
        assert rl.load_corpus(folder) == TEXTS
    (tmp_path / "empty").mkdir()
    with pytest.raises(rl.InputError, match=r"no \.txt or \.md files"):
        rl.load_corpus(tmp_path / "empty")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body\none\ntext\ntwo\n", "Line 3 .* could be the header"),
        ("a.csv", "body\none\n\ntext\ntwo\n", "Line 4 .* could be the header"),
        ("a.csv", "body\ntext\ntwo\n", "Line 2 .* could be the header"),
        ("a.tsv", 'id\ttext\n1\t"Hello\n2\tworld"\n', "Line 2 .* lines which look like rows"),
    ],
)
def test_a_file_that_could_mean_something_else_is_refused(tmp_path, name, content, message):
    with pytest.raises(rl.InputError, match=message):
        rl.load_corpus(write(tmp_path / name, content))


def test_texts_above_a_cell_that_looks_like_a_header_are_not_dropped_from_a_workbook(tmp_path):
    pd.DataFrame({"body": ["one", "text", "two"]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(rl.InputError, match=r"Row 3 .* could be the header"):
        rl.load_corpus(tmp_path / "a.xlsx")
    assert rl.load_corpus(tmp_path / "a.xlsx", column="body") == ["one", "text", "two"]


def test_a_readme_does_not_stand_in_for_the_table_beside_it(tmp_path):
    write(tmp_path / "README.md", "About these texts."), write(tmp_path / "texts.jsonl", JSONL)
    with pytest.raises(rl.InputError, match=r"such as texts\.jsonl"):
        rl.load_corpus(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "x" * 101),
        ("a.jsonl.gz", json.dumps({"text": "x" * 101})),
        ("a.json", json.dumps(["x"] * 50)),
        ("a.csv", 'id,text\n1,"' + "x\n" * 60 + '"'),
        ("folder/a.txt", "x\n" * 60),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, name, content):
    for limit in ("records.LONGEST_RECORD", "files.LONGEST_RECORD", "spreadsheets.LONGEST_RECORD"):
        monkeypatch.setattr(f"replication_lib.text.{limit}", 100)
    monkeypatch.setattr("replication_lib.text.json_records.LARGEST_JSON", 100)
    (tmp_path / "folder").mkdir()
    write(tmp_path / name, content)
    with pytest.raises(rl.InputError, match="over 100 characters, the limit"):
        rl.load_corpus(tmp_path / name.split("/")[0])


def test_a_long_document_and_a_broken_escape_are_read(tmp_path):
    assert rl.load_corpus(write(tmp_path / "a.csv", "id,text\n1," + "x" * 200_000)) == ["x" * 200_000]
    assert rl.load_corpus(write(tmp_path / "a.csv", as_csv([["text"], ["," * 99], ["b"]]))) == ["," * 99, "b"]
    assert rl.load_corpus(write(tmp_path / "a.jsonl", r'{"text": "a\ud83d"}')) == ["a\ufffd"]


def test_another_encoding_is_named_and_then_read(tmp_path):
    path = write(tmp_path / "a.csv", "text\ncafé\n".encode("cp1252"))
    with pytest.raises(rl.InputError, match="--encoding"):
        rl.load_corpus(path)
    assert rl.load_corpus(path, encoding="cp1252") == ["café"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id;body\n1;x\n", 'no column "text". It has: id, body. Choose one with --column'),
        ("a.csv", "text,text\nx,y\n", '2 columns named "text"'),
        ("a.csv", "id,text\n1,one, two\n", "Line 2 .*cells: 3"),
        ("a.csv", "id,text,\n1,one, two\n", "Line 2 .*cells: 3, columns: 2"),
        ("a.csv", "id,type,body\n1,image,a\n2,text,b\n3,video,c\n", 'no column "text"'),
        ("a.csv", "text\nOne\nImages, text, and sound\nRed, green, and blue\n", "line 1 or line 3"),
        ("a.csv", "text,id\none\ntwo,1\n", "Line 2 .*cells: 1"),
        ("a.csv", 'id,text\n1,fine\n2,"open\n3,swallowed\n', "Line 3 .* stray quote"),
        ("a.csv", 'id,body\n1,"a\ntext\nb"\n2,c\n', 'no column "text"'),
        ("a.csv", "", "is empty"),
        ("a.csv", "id,text\n1, \n", "is empty"),
        ("a.jsonl", '{"text": "x"}\n{"text": \n', "Line 2 .* not JSON"),
        ("a.jsonl", '{"text": "x"}\n{"body": "x"}\n', 'Line 2 .* no column "text"'),
        ("a.jsonl", '{"text": ["x"]}\n', "has no text"),
        ("a.jsonl", '["x"]\n', "not a JSON object"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-20], "cannot be read"),
        ("a.parquet", "not parquet", "not readable Parquet"),
        ("a.json", '[{"text": "x"},\n{"text": ]', "Line 2 .* not JSON"),
        ("a.json", "[[1]]", "Item 1 .* neither a text nor an object"),
        ("a.json", "[" * 100_000, "cannot be read"),
        ("a.txt", "one\ntwo".encode("utf-16-le"), "--encoding"),
        ("a.csv", "My answers\n\nid;body\n1;x\n", "It has: id, body"),
        ("a.xlsx", "x", "not a readable workbook"),
        ("a.xls", "x", "Save it as"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(rl.InputError, match=message):
        rl.load_corpus(write(tmp_path / name, content))


def test_the_built_in_corpus_is_paragraphs_of_speeches():
    texts = rl.load_corpus()
    assert len(texts) > 25_000
    assert texts[0] == "Fellow-Citizens of the Senate and House of Representatives:"


def test_blank_and_duplicate_prompts_are_dropped_and_counted():
    draw = draw_prompts([" abc, first", " abc, second", "", "    late", "xyz"], count=9, characters=4, seed=0)
    assert draw.documents == {" abc": " abc, first", "xyz": "xyz"}
    assert (draw.total, draw.blank, draw.duplicate) == (5, 2, 1)


def test_the_draw_is_seeded_nested_and_spread_over_the_corpus():
    documents = [str(number) for number in range(1000)]
    few, many, other = (list(draw_prompts(documents, n, 50, seed).documents) for n, seed in [(9, 0), (200, 0), (9, 1)])
    assert few == many[:9] != other
    assert 430 < sum(map(int, many)) / 200 < 570
