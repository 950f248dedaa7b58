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
