"""What the source `corpus` makes of text and chats."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from cltrain.data.corpus import documents
from cltrain.data.features.tokens import language_of
from cltrain.data.sources import Corpus, corpus
from cltrain.data.sources.base import Request
from cltrain.errors import InputError
from cltrain.interop.huggingface.language import train_language
from tests.language import TEMPLATE, chats, sentences, write_chats

TEXT = "\n".join(sentences(300)) + "\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, image_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(documents, "_PIECE", 200)


@pytest.fixture(scope="module")
def language():
    template = TEMPLATE.replace("<|end|>", "<|endoftext|>")
    return train_language(sentences(99), 300, 512).model_copy(update={"template": template})


def read(path, length=32, **request):
    raw = Corpus.parse({"path": path, "length": length}).read(Request(**request))
    arrays = {name: (x.inputs["input"][:], x.targets["output"][:]) for name, x in raw.splits.items()}
    return language_of(raw.schema.features), arrays


@pytest.mark.parametrize("length", [2, 31, 64])
def test_plain_text_is_whole_and_its_end_validates(language, length):
    Path("t.txt").write_text(TEXT, "utf-8")
    _, splits = read("t.txt", length, language=language)
    train, held_out = ([ids[0, 0] - 1, *targets[targets >= 0]] for ids, targets in splits.values())
    assert language.tokens.decode(train + held_out, False) == TEXT + "<|endoftext|>"
    assert 0.07 < len(held_out) / len(train) < 0.14
    for ids, targets in splits.values():
        assert (ids.ravel()[1:] - 1 == targets.ravel()[:-1])[ids.ravel()[1:] > 0].all()


@pytest.mark.parametrize(
    "saved",
    [
        lambda x: x.encode("utf-16"),
        lambda x: x.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda x: gzip.compress(x.encode()),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_samples(language, saved):
    Path("clean.txt").write_text(TEXT, "utf-8")
    Path("other.txt").write_bytes(saved(TEXT))
    np.testing.assert_equal(read("other.txt", language=language)[1], read("clean.txt", language=language)[1])


def test_the_tokenizer_learns_nothing_of_the_validation_text():
    Path("t.txt").write_text(TEXT + "zebra " * 30, "utf-8")
    assert "Ġzebra" not in read("t.txt")[0].tokens.get_vocab()
    assert "Ġzebra" in read("t.txt", validation=0)[0].tokens.get_vocab()


@pytest.mark.parametrize("seed", range(3))
def test_each_chat_is_whole_and_only_its_answers_count(language, seed):
    first, second = chats(30, seed), chats(30, seed + 10)
    conversations = [*first, *(a + b for a, b in zip(first, second, strict=True))]
    write_chats("c.jsonl", conversations)
    found, sides = [], {}
    for name, (ids, targets) in read("c.jsonl", 160, language=language, validation=0.3, seed=seed)[1].items():
        for row, wanted in zip(ids, targets, strict=True):
            for part in np.split(np.flatnonzero(row), np.flatnonzero(row < 0)[1:]):
                text = language.tokens.decode([*abs(row[part]) - 1, wanted[part][-1]], False)
                found.append((text, language.tokens.decode(wanted[part][wanted[part] >= 0], False)))
                assert sides.setdefault(text.split("<|endoftext|>")[0], name) == name
    answers = ["".join(m["content"] + "<|endoftext|>" for m in each[1::2]) for each in conversations]
    assert sorted(found) == sorted(
        zip((language.render(x).rstrip() for x in conversations), answers, strict=True)
    )
    assert len(set(sides.values())) == 2


def test_overlong_chats_are_named_also_from_the_cache(language, caplog, monkeypatch, image_cache):
    long = [{"role": "user", "content": "cat " * 99}, {"role": "assistant", "content": "dog"}]
    write_chats("c.jsonl", [*chats(3), long])
    first = read("c.jsonl", 100, language=language)
    with monkeypatch.context() as patch:
        patch.setattr(corpus, "Packer", None)
        np.testing.assert_equal(read("c.jsonl", 100, language=language)[1], first[1])
    assert len(caplog.messages) == 2 and all("left out: " in x and "c.jsonl:4" in x for x in caplog.messages)
    [cached] = Path().rglob("*.rows")
    cached.write_bytes(b"\7" + cached.read_bytes()[1:])
    np.testing.assert_equal(read("c.jsonl", 100, language=language)[1], first[1])
    with pytest.raises(InputError, match="4 of the chats are longer than 8 tokens"):
        read("c.jsonl", 8, language=language)


def test_all_malformed_lines_are_named_at_once():
    user = {"role": "user", "content": "a"}
    lines = [
        {"text": "fine"},
        {"prompt": "a"},
        {"messages": [user]},
        {"messages": [{"role": "gpt"}]},
        {"text": 3},
    ]
    Path("c.jsonl").write_text("\n".join([*map(json.dumps, lines), "", '{"text": "cut']))
    with pytest.raises(InputError) as failure:
        read("c.jsonl")
    causes = {
        2: "an object with 'text' or",
        3: "a prompt, and then",
        4: "a 'role' among",
        5: "text as 'text'",
    }
    assert all(f"c.jsonl:{line}: expected {cause}" in str(failure.value) for line, cause in causes.items())
    assert "c.jsonl:7: it is not valid JSON" in str(failure.value)


def test_a_template_cannot_leave_its_sandbox(language):
    write_chats("c.jsonl", chats(1))
    with pytest.raises(InputError, match=r"c.jsonl:1: the model's chat template fails: .*unsafe"):
        read(
            "c.jsonl", language=language.model_copy(update={"template": "{{ messages.__class__.__base__ }}"})
        )


def texts_of(language, split):
    return language.tokens.decode(split[1][split[1] >= 0], False)


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.mark.parametrize("indent", [None, 2, "lines"])
def test_a_json_file_is_read_as_chats_and_never_as_plain_text(cli, language, indent):
    write_chats("c.jsonl", chats(20))
    listed = json.dumps([{"messages": each} for each in chats(20)], indent=indent).replace("user", "User ")
    Path("c.json").write_text(Path("c.jsonl").read_text() if indent == "lines" else listed)
    np.testing.assert_equal(
        read("c.json", 99, language=language)[1], read("c.jsonl", 99, language=language)[1]
    )
    assert "20 chats" in cli("init", "c.json").out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '[{"text": "a"},\n{"instruction": "b"}]', "c.json, item 2: expected an object with"),
        ("c.json", '[{"text": "a"},\n{"text"', "c.json:2: it is not valid JSON"),
        ("c.csv", "question,answer\na,b\n", "Save it as .txt or .jsonl"),
    ],
)
def test_other_forms_are_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(name)


@pytest.mark.parametrize("form", ["{}.jsonl", "{}/a.jsonl", "chats_{}.jsonl"])
def test_a_folder_keeps_its_own_splits_and_names_its_other_files(cli, language, caplog, form):
    for name in ("train", "valid", "test"):
        (path := Path("d", form.format(name))).parent.mkdir(parents=True, exist_ok=True)
        write_chats(path, [chat(each, name) for each in sentences(30)])
    for name in ("README.md", "info.json", "book.pdf"):
        Path("d", name).write_text("{}")
    found = {name: texts_of(language, x) for name, x in read("d", 99, language=language)[1].items()}
    assert found == {name: f"{name[:5]}<|endoftext|>" * 30 for name in ("train", "validation", "test")}
    assert "(3, left out)" in caplog.text and "90 chats" in cli("init", "d").out


def test_a_title_is_no_split(language):
    Path("d").mkdir()
    for name in ("train to Paris", "the test of time"):
        Path("d", f"{name}.txt").write_text(name)
    assert [*read("d", language=language, validation=0)[1]] == ["train"]


def test_a_copy_of_a_file_does_not_validate(language):
    Path("d").mkdir()
    for name, text in {
        "a": TEXT,
        "b": "".join(f"zebra {n}\n" for n in range(300)),
        "copy of a": TEXT,
    }.items():
        Path("d", f"{name}.txt").write_text(text, "utf-8")
    held_out = texts_of(language, read("d", language=language)[1]["validation"])
    assert len(held_out) > 200 and not any(line in TEXT for line in held_out.splitlines()[1:-1])


@pytest.mark.parametrize(
    "text",
    [TEXT.replace("\n", " "), TEXT.replace("\n", "\n  "), "".join("".join(sentences(900)).split())],
    ids=["one line", "indented", "unspaced"],
)
def test_text_without_usable_line_ends_is_split_too(language, text):
    Path("t.txt").write_text(text, "utf-8")
    train, held_out = (texts_of(language, x) for x in read("t.txt", language=language)[1].values())
    assert (
        text.endswith(held_out.removesuffix("<|endoftext|>")[2:]) and 0.05 < len(held_out) / len(train) < 0.2
    )


@pytest.mark.parametrize("greeting", sentences(12, 5))
def test_a_common_opening_trains_and_few_chats_still_validate(language, greeting):
    others = [chat(f"zebra {number}", "b") for number in range(4)]
    write_chats("c.jsonl", [chat(greeting, f"a{number}") for number in range(20)] + others)
    held_out = texts_of(language, read("c.jsonl", 99, language=language, validation=0.3)[1]["validation"])
    assert set(held_out.split("<|endoftext|>")) == {"b", ""}


def test_an_answer_with_a_weight_of_zero_is_only_context(language):
    write_chats("c.jsonl", [[*chat("a", "b")[:1], chat("a", "b")[1] | {"weight": 0}, *chat("c", "d")]])
    assert texts_of(language, read("c.jsonl", 99, language=language)[1]["train"]) == "d<|endoftext|>"


def test_a_corpus_keeps_to_the_caches_limit(language, monkeypatch, caplog):
    def cached():
        return [each.stat().st_size for each in Path().rglob("*.rows")]

    Path("t.txt").write_text(TEXT * 8, "utf-8")
    first, [size] = read("t.txt", language=language)[1], cached()
    monkeypatch.setenv("CLTRAIN_CACHE_GB", str(1.7 * size / 1e9))
    read("t.txt", 33, language=language)
    assert len(cached()) == 1 and not caplog.text
    monkeypatch.setenv("CLTRAIN_CACHE_GB", "0")
    np.testing.assert_equal(read("t.txt", language=language)[1], first)
    assert size not in cached() and "Raise CLTRAIN_CACHE_GB" in caplog.text


def test_init_says_what_form_chats_need(cli):
    Path("c.json").write_text(json.dumps([{"instruction": "a", "output": "b"}]))
    assert "item 1: expected an object with 'text' or 'messages'" in cli("init", "c.json", status=2).err
