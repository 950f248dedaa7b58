from pathlib import Path
from typing import ClassVar

import pytest

from cltrain.spec.component import Component
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place
from cltrain.spec.reader import read_text


class Tool(Component, kind="tool"):
    pass


class HandSaw(Tool):
    aliases: ClassVar = {"tooth_count": "teeth"}

    teeth: int = 7
    sharp: bool = True
    labels: tuple[str, ...] = ()
    manual: Path | None = None


class Box(Options):
    tools: list[Tool]


def parse(text):
    return Box.parse(read_text(text, Place("box.yaml", 1, Path("/shed").absolute()), []))


def test_the_three_forms_in_any_spelling():
    box = parse("tools: [hand_saw, HandSaw: 3, HANDSAW: {tooth_count: 4}]")
    assert [tool.teeth for tool in box.tools] == [7, 3, 4]
    assert Box.parse(box.to_config()) == box


def test_text_stays_as_typed():
    assert parse("tools: [hand_saw: {labels: [010, 1.10, no]}]").tools[0].labels == ("010", "1.10", "no")


def test_a_path_is_relative_to_its_file():
    assert parse("tools: [hand_saw: {manual: a.txt}]").tools[0].manual == Path("/shed/a.txt").absolute()


def test_every_mistake_is_reported_at_its_line():
    with pytest.raises(ConfigError) as failure:
        parse("tools:\n- hand_sew\n- hand_saw:\n    teeht: 1\n    sharp: no\n- hand_saw: true")
    assert str(failure.value).splitlines() == [
        "box.yaml:2: tools[0]: unknown tool 'hand_sew'. Did you mean 'hand_saw'?",
        "box.yaml:4: tools[1] hand_saw: unknown option 'teeht'. Did you mean 'teeth'?",
        "box.yaml:5: tools[1] hand_saw.sharp: expected true or false, found 'no'.",
        "box.yaml:6: tools[2] hand_saw.teeth: expected a number, found true.",
    ]


def test_an_option_under_both_of_its_names_is_refused():
    with pytest.raises(ConfigError, match="'teeth' is given twice"):
        parse("tools: [hand_saw: {teeth: 1, tooth_count: 2}]")


def test_later_errors_know_their_line():
    plain, spelled = parse("tools:\n- hand_saw\n- hand_saw:\n    teeth: 1").tools
    assert str(plain.error("blunt")) == "box.yaml:2: tools[0] hand_saw: blunt"
    assert str(spelled.error("few", "teeth")) == "box.yaml:4: tools[1] hand_saw.teeth: few"


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(TypeError, match="already defined"):

        class Handsaw(Tool):
            pass
